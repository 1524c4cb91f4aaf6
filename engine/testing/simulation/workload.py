"""The actions of users and models in a simulation. Each is a method, and is chosen by its weight."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import count
from random import Random
from typing import Any, TypeVar

import trio

from missiond_protocol import events as stored
from missiond_protocol.errors import MissionError

from ...api.handles import MissionOptions, Workspace
from ...api.mission_handle import Mission
from ..simulator.daemon import SimulatedDaemon
from ..simulator.session import SimulatedSession
from .invariants import HALT_TIMEOUT_S, InvariantChecker

T = TypeVar("T")

Move = Callable[[], Awaitable[None]]

_LAST_REPEATS = 3
_MISSIONS = 4
_SESSIONS = 60
_INDEPENDENT = {"kind": "independent", "reason": "lifetime", "explanation": "It outlives a turn."}


class NoCandidateError(Exception):
    """The action has no valid target in the current state."""


def pick[T](random: Random, candidates: Sequence[T]) -> T:
    if not candidates:
        raise NoCandidateError
    return random.choice(candidates)


class Workload:
    def __init__(
        self,
        random: Random,
        daemon: SimulatedDaemon,
        workspace: Workspace,
        checker: InvariantChecker,
        note: Callable[[str], None],
    ) -> None:
        self.missions: list[Mission] = []
        self._random = random
        self._daemon = daemon
        self._runtime = daemon.runtime
        self._workspace = workspace
        self._checker = checker
        self._log_trace = note
        self._serial = count()
        self._unanswered: list[Move] = []
        self.moves: dict[Move, float] = {
            self.start_mission: 3,
            partial(self.control, "play"): 5,
            partial(self.control, "pause"): 3,
            partial(self.control, "stop"): 0.5,
            self.delete: 0.3,
            self.repeat_request: 3,
            self.send_user_message: 1.5,
            self.answer: 1,
            self.launch: 12,
            self.end_turn: 6,
            self.use_shell: 3,
            self.end_shell: 2,
            self.ask: 1,
            self.delegate: 6,
            self.report: 5,
            self.retire_and_interrupt: 1,
            self.finish: 0.5,
        }

    # People

    async def start_mission(self) -> None:
        request_id = f"create-{next(self._serial)}"
        options = MissionOptions(nudges=self._random.choice([0, 0, 2]))
        if preexisting := self._pick_preexisting_root():
            options["coordinator_session_id"] = preexisting

        async def create() -> None:
            mission = await self._workspace.create_mission("Work.", request_id=request_id, **options)
            self._checker.acknowledged(mission.id, 1)
            self.missions.append(mission)
            await self._control(mission, "play")

        if len(self._checker.ledger.missions) < _MISSIONS:
            await self._request(request_id, create)

    async def control(self, action: str) -> None:
        await self._control(pick(self._random, self.missions), action)

    async def _control(self, mission: Mission, action: str) -> None:
        request_id = f"{action}-{next(self._serial)}"

        async def send() -> None:
            began = trio.current_time()
            try:
                answer = await getattr(mission, action)(request_id=request_id)
            finally:
                took = trio.current_time() - began
                self._checker.require(
                    action == "play" or took <= HALT_TIMEOUT_S, "deadline", f"{request_id} took {took} s"
                )
            self._checker.acknowledged(mission.id, answer.revision)

        await self._request(f"{request_id} of {mission.id}", send)

    async def delete(self) -> None:
        mission, request_id = pick(self._random, self.missions), f"delete-{next(self._serial)}"
        everything = self._random.random() < 0.5

        async def send() -> None:
            await mission.delete(request_id=request_id, delete_managed_sessions=everything)
            self._checker.require(
                self._checker.ledger.missions[mission.id].deleted, "lost-write", "no tombstone"
            )

        await self._request(f"{request_id} of {mission.id}", send)

    async def repeat_request(self) -> None:
        """Retry a request, as a client does that received no reply."""
        repeat = pick(self._random, self._unanswered)
        self._unanswered.remove(repeat)
        await repeat()

    async def repeat_every_request(self) -> None:
        """Retry every unanswered request. Without faults each gets a reply, possibly after another one has."""
        for _ in range(_LAST_REPEATS):
            repeats, self._unanswered = self._unanswered, []
            for repeat in repeats:
                await repeat()
        self._checker.require(not self._unanswered, "convergence", "a request is still answered with 503")

    async def send_user_message(self) -> None:
        session = pick(self._random, list(self._runtime.sessions.values()))
        self._log_trace(f"a person writes to {session.id}")
        session.say(delivery=self._random.choice(["queue", "steer"]))

    async def answer(self) -> None:
        async def send() -> None:
            item = pick(self._random, await self._workspace.attention())
            if item.kind == "form":
                await self._workspace.answer(item.id, {"q0": "Yes."})
            else:
                await self._workspace.decide(item.id, "once")

        await self._request("answer", send)

    # Models

    async def launch(self) -> None:
        parent = self._pick_active_session()
        if self._runtime.gate:
            parent.start_process()
        idle = [child for child in parent.children if not child.active and not child.caller]
        background = self._random.random() < 0.7
        if idle and self._random.random() < 0.2:
            parent.launch(background=background, child=self._random.choice(idle))
        elif len(self._runtime.sessions) < _SESSIONS:
            parent.grow(self._random.choice([[1], [1], [2], [1, 1], [2, 2]]), background=background)

    async def end_turn(self) -> None:
        session = self._pick_active_session()
        session.spend(0.01, 100)
        self._random.choice([session.end_turn, session.finish, session.fail_turn])()

    async def use_shell(self) -> None:
        self._pick_active_session().start_shell(background=self._random.random() < 0.7)

    async def end_shell(self) -> None:
        sessions = self._runtime.sessions.values()
        pick(self._random, [shell for session in sessions for shell in session.shells.values()]).exit()

    async def ask(self) -> None:
        session = self._pick_active_session()
        session.ask() if self._random.random() < 0.5 else session.ask_permission()

    async def delegate(self) -> None:
        coordinator, key = self._pick_coordinator(), f"task-{next(self._serial)}"
        terms: dict[str, Any] = {"taskKey": key, "title": key, "brief": "Do it.", "role": "specialist"}
        if self._random.random() < 0.75:
            terms["executionMode"] = _INDEPENDENT
            terms["targetSessionID"] = self._pick_preexisting_root()
        result = await self._call(coordinator, "delegate", terms)
        if "assignmentPrompt" in result and coordinator.active:
            coordinator.launch(result["assignmentPrompt"])

    async def report(self) -> None:
        latest = {root: joined[-1] for root, joined in self._checker.ledger.memberships.items()}
        specialists = [root for root in latest if root != latest[root].coordinator and root in self._runtime]
        outcome = self._random.choice(["completed", "failed"])
        specialist = self._runtime[pick(self._random, specialists)]
        await self._call(specialist, "report", {"outcome": outcome, "summary": "So it went."})

    async def retire_and_interrupt(self) -> None:
        coordinator = self._pick_coordinator()
        events = self._checker.ledger.memberships[coordinator.id][-1].events
        key = pick(
            self._random, [each.contract.key for each in events if isinstance(each, stored.TaskCreated)]
        )
        revision = {
            "expectedRevision": len(events),
            "requestID": f"retire-{next(self._serial)}",
            "reason": "Old.",
        }
        await self._call(coordinator, "revise", {**revision, "retireTasks": [{"taskKey": key}]})
        await self._call(coordinator, "interrupt", {"taskKey": key})

    async def finish(self) -> None:
        await self._call(
            self._pick_coordinator(), "report", {"outcome": "failed", "summary": "No.", "final": True}
        )

    def _pick_preexisting_root(self) -> str | None:
        """Sometimes return a root that was an actor of a mission that has ended."""
        memberships = self._checker.ledger.memberships
        free = [
            root for root, joined in memberships.items() if joined[-1].is_stopped and root in self._runtime
        ]
        return self._random.choice(free) if free and self._random.random() < 0.6 else None

    def _pick_active_session(self) -> SimulatedSession:
        return pick(
            self._random,
            [session for session in self._runtime.busy if not (session.waits or session.is_gated)],
        )

    def _pick_coordinator(self) -> SimulatedSession:
        coordinators = {mission.coordinator for mission in self._checker.ledger.missions.values()}
        return pick(self._random, [session for session in self._runtime.busy if session.id in coordinators])

    async def _call(self, session: SimulatedSession, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        result: dict[str, Any] = {}

        async def send() -> None:
            result.update(await self._daemon.call_tool(session.id, tool, arguments))
            if "missionID" in result:
                self._checker.acknowledged(result["missionID"], result["revision"])

        await self._request(f"{tool} {arguments.get('taskKey', '')} by {session.id}", send)
        return result

    async def _request(self, name: str, send: Move) -> None:
        self._log_trace(name)
        try:
            await send()
        except NoCandidateError:
            self._log_trace(f"{name} -> nothing to do")
        except MissionError as error:
            self._log_trace(f"{name} -> {error.code}: {error}")
            if error.status == 503:
                self._unanswered.append(partial(self._request, name, send))
        else:
            self._log_trace(f"{name} -> done")
