"""The demo's model script for the coordinator and the workers. Its tool calls are real."""

import re
from typing import Any, NamedTuple

import trio

from ..rules.prompts.assignments import parse_header
from ..testing.scripted_model import Call, Turn, subagent
from . import project


class _Task(NamedTuple):
    title: str
    brief: str
    after: tuple[str, ...] = ()


_PLAN = {
    "words": _Task("Write the tokenizer", "Write words.py. Find out first what real text needs."),
    "report": _Task("Write the report", "Write report.py. Ask the user how it should be sorted."),
    "manual": _Task("Write the manual", "Say in README.md how the tool is used."),
    "tests": _Task("Join it up and test it", "Write tally.py and tests, and run them.", ("words", "report")),
}
_RESEARCH_COMMANDS = {
    "Study the sample text": "cat sample.txt",
    "Look for apostrophes": 'grep -c "\'" sample.txt',
}
_TAGS = re.compile(r"</?subagent[^>]*>")


class DemoScript:
    def __init__(self, pace_s: float) -> None:
        self._pace_s = pace_s

    async def __call__(self, turn: Turn) -> str:
        if turn.parent_id is None:
            return await self._run_coordinator(turn)
        if turn.input in _RESEARCH_COMMANDS:
            await self._sleep(2 + list(_RESEARCH_COMMANDS).index(turn.input))
            return await turn.call("shell", command=_RESEARCH_COMMANDS[turn.input])
        _, key = parse_header(turn.request.inputs[0]) or ("", "")
        work = {
            "words": self._write_tokenizer,
            "report": self._write_report,
            "manual": self._write_manual,
            "tests": self._write_tests,
        }
        return await work[key](turn)

    async def _run_coordinator(self, turn: Turn) -> str:
        """Run the plan from the mission's current map, so that it also resumes after a pause."""
        mission = (await turn.call("mission_inspect")).json()["mission"]
        if mission["status"] != "active" or mission["runState"] != "running":
            return "The mission is not running, so I leave it as it is."
        results = {task["key"]: task["report"]["summary"] for task in mission["tasks"] if task.get("report")}
        launches = {}
        for key, task in _PLAN.items():
            await self._sleep(0.4)
            fields = {"title": task.title, "brief": task.brief, "role": "specialist", "blockedBy": task.after}
            declared = (await turn.call("mission_delegate", taskKey=key, **fields)).json()
            launches[key] = subagent(declared.get("assignmentPrompt", ""), description=task.title)

        await self._send_briefing(turn, "Three tasks can run side by side. The tests follow two of them.")
        for wave in (("words", "report", "manual"), ("tests",)):
            if keys := [key for key in wave if key not in results]:
                answers = await turn.call_all(*(launches[key] for key in keys))
                for key, answer in zip(keys, answers, strict=True):
                    results[key] = _TAGS.sub("", answer).strip()
                    outcome = "failed" if answer.error else "completed"
                    await turn.call("mission_report", taskKey=key, outcome=outcome, summary=results[key])

        await self._sleep(1)
        report = {
            "final": True,
            "outcome": "completed",
            "summary": f"tally now counts the words in its input. {results['report']} {results['tests']}",
        }
        if "FAIL" in await turn.call("mission_report", **report) or not mission["checks"]:
            await self._sleep(3)
            await turn.call_all(_build_write_call("words.py", project.WORDS))
            await turn.call("mission_report", **report)
        return "The mission is finished."

    async def _write_tokenizer(self, turn: Turn) -> str:
        await self._sleep(1)
        await turn.call_all(*(subagent(study, description=study) for study in _RESEARCH_COMMANDS))
        await self._sleep(1.5)
        await turn.call_all(_build_write_call("words.py", project.WORDS_WITH_BUG))
        return "The tokenizer ignores case and punctuation, and keeps apostrophes inside words."

    async def _write_report(self, turn: Turn) -> str:
        await self._sleep(6)
        question: dict[str, Any] = {
            "header": "Order",
            "question": "How should the report be sorted?",
            "options": [
                {"label": "By count", "description": "the commonest word first"},
                {"label": "Alphabetically", "description": "like an index"},
            ],
        }
        answer = await turn.call("question", questions=[question])
        order = "Alphabetically" if "alpha" in answer.lower() else "By count"
        await self._sleep(2)
        await turn.call_all(_build_write_call("report.py", project.REPORTS[order]))
        return f"The report is sorted {order.lower()}."

    async def _write_manual(self, turn: Turn) -> str:
        await self._sleep(3)
        await turn.call_all(_build_write_call("README.md", project.MANUAL))
        return "The README says how to run the tool."

    async def _write_tests(self, turn: Turn) -> str:
        await self._sleep(2)
        await turn.call_all(
            _build_write_call("tally.py", project.COMMAND), _build_write_call("test_tally.py", project.TESTS)
        )
        await self._sleep(1)
        return "All three tests pass."  # It has not run them. The mission's check finds the bug.

    async def _send_briefing(self, turn: Turn, summary: str) -> None:
        await turn.call("mission_briefing", requestID="auto", summary=summary)

    async def _sleep(self, units: float) -> None:
        await trio.sleep(units * self._pace_s)


def _build_write_call(path: str, content: str) -> Call:
    return Call("write", {"path": path, "content": content})
