"""Following a mission until it ends, or needs input that cannot be given here."""

import math
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import trio

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api.missions import ControlMission, GetMission, MissionView
from missiond_protocol.api.people import Answer, ListAttention
from missiond_protocol.errors import MissionError, Unavailable
from missiond_protocol.feed import Change
from missiond_protocol.mission import MissionMap

from ...common.concurrency import Signal, race
from ...display.display_text import Phrase
from ..answers import describe_delivery
from ..ci import get_end_reason
from ..connection import new_request_id
from ..exits import CliError, ExitCode
from ..output import shorten_id
from ..views.mission import is_closing
from .async_connection import AsyncConnection
from .display import PlainDisplay

type Ask = Callable[[str, AttentionItem], Awaitable[Answer]]

_REFRESH_INTERVAL_S = 1
_MIN_READ_INTERVAL_S = 0.1
_RECONNECT_TIMEOUT_S = 60
_RECEIPT_TIMEOUT_S = 100
"""Longer than the maximum duration of a halt."""
_LAST_TURN_TIMEOUT_S = 10


@dataclass(frozen=True)
class FollowOptions:
    play: ControlMission | None = None
    """The request to send first. If set, `signals` pause the mission; otherwise they only detach."""
    keep_waiting: bool = False
    """Keep following when the mission stalls or needs input and there is no terminal."""
    signals: tuple[signal.Signals, ...] = (signal.SIGINT, signal.SIGTERM)
    is_ci: bool = False
    """Never prompt, and stop the mission before returning."""
    auto_answer: Callable[[Ask | None, str, AttentionItem], Awaitable[Answer]] | None = None
    """Answers questions instead of the user. It receives the terminal prompt function, if any."""
    show_hints: bool = True
    """Print the suggested next commands at the end."""


class Follower:
    def __init__(
        self,
        connection: AsyncConnection,
        mission: MissionMap,
        display: PlainDisplay,
        ask: Ask | None,
        options: FollowOptions,
    ):
        self._connection = connection
        self._display = display
        self._ask = ask
        self._options = options
        self._project_id, self._mission_id = mission.project_id, mission.id
        self._stale = trio.Event()
        self._was_read = Signal()
        self._signal: int | None = None
        self._answered: set[str] = set()
        self.view: MissionView | None = None
        self.items: list[AttentionItem] = []
        self.end_reason = ""
        self.end_items: list[AttentionItem] = []
        """With `is_ci`, `end_reason` and `end_items` describe the mission before the final Stop."""

    async def run(self) -> ExitCode:
        is_ci = self._options.is_ci
        signals = [*self._options.signals, *([signal.SIGHUP] if is_ci else [])]
        with trio.open_signal_receiver(*signals) as receiver:

            async def wait_for_signal() -> None:
                self._signal = await anext(receiver)

            try:
                try:
                    await race(self._follow, wait_for_signal)
                except CliError, MissionError:
                    if is_ci:
                        with suppress(CliError, MissionError):
                            await self._halt("stop")
                    raise
                if is_ci:
                    assert self._signal or self.view
                    self.end_reason = (
                        get_end_reason(self.view) if self.view and not self._signal else "signal"
                    )
                    self.end_items = self.items
                    # Further signals are ignored, because a CI runner sends SIGINT and then SIGTERM.
                    await self._halt("stop")
                elif self._signal and self._options.play is None:
                    return ExitCode(128 + self._signal)
                elif self._signal:
                    self._display.print_status(
                        Phrase("Pausing. Press Ctrl-C again to leave without the receipt.", "quiet")
                    )
                    self._signal = None
                    await race(partial(self._halt, "pause"), wait_for_signal)
                    if self._signal:
                        raise self._build_error(
                            "Left before the pause was confirmed", "show", ExitCode(128 + self._signal)
                        )
                return self._get_exit_code()
            finally:
                self._display.close()

    async def _follow(self) -> None:
        if self._options.play:
            try:
                await self._connection.perform(self._options.play)
            except Unavailable as error:
                hint = f"Try again with `missiond play {shorten_id(self._mission_id)} --watch`."
                raise CliError(f"{error}\n{hint}", code=error.code) from None
        await race(
            self._run_read_loop,
            lambda: self._connection.listen(self._mission_id, self._on_change),
            self._run_prompt_loop,
        )

    async def _halt(self, action: Literal["pause", "stop"]) -> None:
        request = ControlMission(
            workspace_id=self._project_id,
            mission_id=self._mission_id,
            action=action,
            request_id=new_request_id(),
        )
        try:
            await self._connection.perform(request)
        except MissionError as error:
            # The map shows whether it has already ended or paused, or the halt is pending.
            if error.code not in ("mission-finished", "control-conflict", "control-pending"):
                raise
        view = await self._read_view()
        if action == "pause" and view.mission.run_state == "prepared":
            await self._halt("stop")  # The Play is still in flight, and only a Stop rejects it.
        elif action == "pause" and view.mission.awaits_landing:
            await self._halt("stop")  # A completed mission takes no Pause, and a Stop cancels its landing.

    async def _run_read_loop(self) -> None:
        unavailable_since = pending_since = None
        while True:
            self._stale = trio.Event()
            try:
                view = await self._read_view()
            except Unavailable as error:
                if unavailable_since is None:
                    unavailable_since = trio.current_time()
                    self._display.print_status(Phrase(f"{error} Waiting for it.", "attention"))
                if trio.current_time() - unavailable_since > _RECONNECT_TIMEOUT_S:
                    raise self._build_error(
                        "The daemon is still unavailable", "watch", ExitCode.FAILED
                    ) from None
                await trio.sleep(_REFRESH_INTERVAL_S / 2)
                continue
            if unavailable_since is not None:
                unavailable_since = None
                self._display.print_status(Phrase("The daemon is back.", "good"))

            self._display.update(view)
            with trio.CancelScope() as cancel_scope:
                if not self._should_stop(view):
                    pending_since = None
                elif view.mission.control and view.mission.control.pending:
                    pending_since = pending_since or trio.current_time()
                    cancel_scope.deadline = pending_since + _RECEIPT_TIMEOUT_S
                else:
                    break
                await self._wait_for_change(view)
            if cancel_scope.cancelled_caught:
                return
        await self._wait_for_last_turn(view)

    async def _wait_for_last_turn(self, view: MissionView) -> None:
        """Wait for the coordinator's last turn, which adds to the cost. A prompt suspends the timeout."""
        with trio.CancelScope() as cancel_scope, suppress(Unavailable):
            while is_closing(view):
                if self._ask and any(item.id not in self._answered for item in self.items):
                    cancel_scope.deadline = math.inf
                else:
                    cancel_scope.deadline = min(
                        cancel_scope.deadline, trio.current_time() + _LAST_TURN_TIMEOUT_S
                    )
                # Poll, because the daemon may stop sending signals for an ended mission.
                with trio.move_on_after(_REFRESH_INTERVAL_S):
                    await self._wait_for_change(view)
                self._stale = trio.Event()
                view = await self._read_view()

    async def _wait_for_change(self, view: MissionView) -> None:
        await trio.sleep(_MIN_READ_INTERVAL_S)
        while not self._stale.is_set():
            with trio.move_on_after(_REFRESH_INTERVAL_S):
                await self._stale.wait()
            self._display.update(view)  # refresh the elapsed times

    async def _read_view(self) -> MissionView:
        view = await self._connection.read(
            GetMission(workspace_id=self._project_id, mission_id=self._mission_id)
        )
        items = []
        if view.activity.needs_you:
            attention = ListAttention(workspace_id=self._project_id, mission_id=self._mission_id)
            items = (await self._connection.read(attention)).items
        self.view, self.items = view, items
        self._was_read.notify()
        return view

    def _on_change(self, change: Change) -> None:
        self._stale.set()
        if change.announcement:
            self._display.announce(change.announcement)

    def _should_stop(self, view: MissionView) -> bool:
        if view.mission.awaits_landing:
            return False
        if view.mission.status != "active" or view.mission.run_state != "running":
            return True
        if self._ask or self._options.keep_waiting:
            return False
        needs_input = view.mission.awaits_approval or any(item.state != "expired" for item in self.items)
        return bool(needs_input or view.activity.stalls or view.activity.failing or view.mission.damaged)

    async def _run_prompt_loop(self) -> None:
        """Prompt for the pending items one at a time."""
        while True:
            item = next((item for item in self.items if item.id not in self._answered), None)
            if item is None:
                await self._was_read.wait()
            elif self._ask is None or item.state == "expired":
                self._answered.add(item.id)
                self._display.print_question(item)
            else:
                with self._display.suspend():
                    await race(
                        partial(self._prompt_and_answer, self._ask, item),
                        partial(self._wait_until_closed, item),
                    )
                self._stale.set()

    async def _prompt_and_answer(self, ask: Ask, item: AttentionItem) -> None:
        try:
            answer = await ask(self._project_id, item)
        except EOFError:
            self._answered.add(item.id)
            self._display.print_status(
                Phrase(f"Left open. Answer it with `missiond answer {item.id}`.", "attention")
            )
            return
        self._answered.add(item.id)
        try:
            self._display.print_status(describe_delivery(await self._connection.perform(answer)))
        except MissionError as error:
            self._display.print_status(Phrase(error.message, "bad"))
            self._stale.set()
            await self._was_read.wait()
            self._answered.discard(item.id)

    async def _wait_until_closed(self, item: AttentionItem) -> None:
        while item.id in self._answered or any(other.id == item.id for other in self.items):
            await self._was_read.wait()
        self._display.print_status(Phrase("That was answered elsewhere, or withdrawn.", "quiet"))

    def _get_exit_code(self) -> ExitCode:
        status = self.view.mission.status if self.view else "active"
        if self.view and (landing := self.view.mission.landing) and landing.status == "failed":
            return ExitCode.FAILED
        if self.view and self.view.mission.awaits_landing and not self.view.mission.landing:
            return ExitCode.FAILED
        return {"completed": ExitCode.COMPLETED, "failed": ExitCode.FAILED}.get(status, ExitCode.UNFINISHED)

    def _build_error(self, reason: str, command: str, status: ExitCode) -> CliError:
        return CliError(
            f"{reason}. Check its state with `missiond {command} {shorten_id(self._mission_id)}`.",
            status=status,
        )
