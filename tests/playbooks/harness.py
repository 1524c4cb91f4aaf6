"""A harness that calls the tools of a running mission, and valid artifacts for each role."""

import pytest

from missiond_protocol.errors import MissionError

INDEPENDENT = {"kind": "independent", "reason": "playbook", "explanation": "The playbook asks for it."}

ARTIFACTS = {
    "diagnostician": {
        "kind": "diagnosis",
        "feedbackLoop": {"command": "pytest -k total", "redOutput": "assert 5 == 6"},
        "minimizedRepro": "total([1, 2, 3])",
        "confirmedHypothesis": "The loop skips the first item.",
        "evidence": "It starts at index 1.",
        "rejectedHypotheses": ["Rounding"],
    },
    "implementer": {
        "kind": "fix",
        "changedFiles": ["total.py"],
        "regressionTest": {
            "seam": "present",
            "path": "test_total.py",
            "command": "pytest -k total",
            "redObserved": True,
            "greenObserved": True,
        },
        "originalLoopGreen": True,
        "debugInstrumentationRemoved": True,
        "prevention": "A test of the first item.",
    },
    "review-standards": {"kind": "review", "axis": "standards", "verdict": "pass", "findings": []},
    "review-spec": {"kind": "review", "axis": "spec", "verdict": "pass", "findings": []},
    "resolver": {"kind": "resolution", "addressed": [], "deferred": [], "focusedChecks": []},
    "validator": {
        "kind": "validation",
        "checks": [
            {"kind": kind, "command": "", "status": "not-configured", "summary": ""}
            for kind in ("typecheck", "lint", "test", "build")
        ],
        "focusedRegression": {"command": "pytest -k total", "status": "passed", "summary": "1 passed"},
        "verdict": "green",
    },
    "comparator": {
        "version": 1,
        "kind": "comparison",
        "runRefs": ["run-a", "run-b"],
        "results": [
            {
                "criterion": "clarity",
                "a": 7,
                "b": 5.5,
                "observation": "X is clearer.",
                "evidence": [{"kind": "file", "path": "answer.md", "sha256": "0" * 64}],
            }
        ],
        "verdict": "a",
    },
}

DEBUG_CHAIN = [
    ("cause", "diagnostician", []),
    ("fix", "implementer", ["cause"]),
    ("standards", "review-standards", ["fix"]),
    ("spec", "review-spec", ["fix"]),
    ("resolve", "resolver", ["standards", "spec"]),
    ("validate", "validator", ["resolve"]),
]

FINAL = {"final": True, "outcome": "completed", "summary": "All done."}


def make_reuse_mode(key):
    return {"kind": "native", "reuseFromTaskKey": key}


def make_contract(key, role, after=(), **options):
    return {"taskKey": key, "title": key, "brief": "Do it.", "role": role, "blockedBy": list(after)} | options


def make_completion(key, artifact=None):
    return {"taskKey": key, "outcome": "completed", "summary": "Done."} | (
        {} if artifact is None else {"artifact": artifact}
    )


class PlaybookHarness:
    def __init__(self, kernel, mission):
        self.kernel = kernel
        self.mission = mission
        self.session = kernel.runtime[mission.coordinator]

    async def call(self, tool, arguments, caller=None):
        return await self.kernel.call_tool(caller or self.mission.coordinator, tool, arguments)

    async def task(self, key):
        return (await self.mission.snapshot()).task(key)

    async def declare_task(self, key, role, after=(), **options):
        return await self.call("delegate", make_contract(key, role, after, **options))

    async def complete_task(self, key):
        """Report the task as completed with its role's artifact, from the session that may report it."""
        task = await self.task(key)
        return await self.call(
            "report", make_completion(key, ARTIFACTS.get(task.role)), task.actor_session_id
        )

    async def run(self, key, role, after=(), **options):
        await self.declare_task(key, role, after, **options)
        await self.complete_task(key)

    async def build_revision(self, **changes):
        """Build the arguments of a `revise` call."""
        at = (await self.mission.snapshot()).revision
        return {"expectedRevision": at, "requestID": f"revision-{at}", "reason": "A test."} | changes

    async def retire_tasks(self, *keys):
        await self.call("revise", await self.build_revision(retireTasks=[{"taskKey": key} for key in keys]))

    async def call_expecting_error(self, code, tool, arguments, caller=None):
        """Assert that the call fails with `code` and stores nothing, and return the error message."""
        before = (await self.mission.snapshot()).revision
        with pytest.raises(MissionError) as raised:
            await self.call(tool, arguments, caller)
        assert raised.value.code == code, raised.value.message
        assert (await self.mission.snapshot()).revision == before
        return raised.value.message
