"""The controls and probes of the simulated server as a whole."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from missiond_protocol.selection import Catalog, Execution

from ...runtime.events import LocationUnloaded, RuntimeEvent
from ...runtime.values import Marker
from ..clock import create_wall_clock
from .catalog import DEFAULT_CATALOG
from .faults import Faults
from .gate import GateServer, SimulatedGate
from .session import SimulatedSession
from .turn import Script
from .world import World

_RESUME_TEXT = "The server restarted while you were working. Continue."


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """A call that was made, whether or not it returned. `at` is on Trio's clock."""

    at: float
    operation: str
    session_id: str | None


class SimulatedServer:
    def __init__(
        self,
        script: Script | None = None,
        *,
        catalog: Catalog = DEFAULT_CATALOG,
        clock: Callable[[], int] | None = None,
        latency_s: float = 0.0,
        record: bool = True,
        gate: bool = False,
    ) -> None:
        """`script` plays the turns of every session that has none of its own. `clock` gives epoch ms.

        With `record` off, `calls` stays empty and each session keeps only its newest messages.
        With `gate`, the runtime has that capability, as a local OpenCode does.
        """
        self.clock = clock or create_wall_clock()
        """Pass it to the kernel too, because a halt compares its own times with the runtime's."""
        self._world = World(self.clock, catalog, script, record)
        self._world.gate = GateServer(self._world) if gate else None
        self.gate = self._create_gate()
        self.latency_s = latency_s
        """How long every call takes."""
        self.has_git = True
        self.calls: list[RecordedCall] = []

    def _create_gate(self) -> SimulatedGate | None:
        return SimulatedGate(self._world.gate) if self._world.gate else None

    # Probes

    def __getitem__(self, session_id: str) -> SimulatedSession:
        return self._world.sessions[session_id]

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._world.sessions

    @property
    def sessions(self) -> Mapping[str, SimulatedSession]:
        return self._world.sessions

    @property
    def busy(self) -> list[SimulatedSession]:
        """Every session that is in a turn."""
        return list(self._world.active.values())

    @property
    def model_requests(self) -> int:
        """How often a provider would have been called: once per turn, and once per further step."""
        return self._world.model_requests

    @property
    def faults(self) -> Faults:
        return self._world.faults

    def calls_to(self, operation: str, session_id: str | None = None) -> list[RecordedCall]:
        made = (call for call in self.calls if call.operation == operation)
        return [call for call in made if session_id in (None, call.session_id)]

    def offers_tools(self, directory: str | os.PathLike[str]) -> bool:
        return os.fspath(directory) in self._world.tool_hosts

    def listen(self, listener: Callable[[RuntimeEvent], None]) -> None:
        """Call `listener` synchronously with every event, regardless of stream faults.

        It must not change any state.
        """
        self._world.listeners.append(listener)

    def raise_script_errors(self) -> None:
        """Raise the first exception that escaped a script since the last check."""
        errors, self._world.script_errors = self._world.script_errors, []
        if errors:
            raise errors[0]

    # Levers

    def set_script(self, script: Script | None) -> None:
        self._world.script = script

    def set_clock_ahead(self, seconds: float) -> None:
        """Offset the runtime's clock; a negative value sets it behind. This makes the runtime non-local."""
        self._world.clock = lambda: self.clock() + round(seconds * 1_000)

    def set_catalog(self, catalog: Catalog) -> None:
        self._world.catalog = catalog

    def add_session(
        self,
        directory: str | os.PathLike[str],
        *,
        session_id: str | None = None,
        title: str = "A conversation",
        execution: Execution | None = None,
        marker: Marker | None = None,
    ) -> SimulatedSession:
        """Create an idle root session, as a user would."""
        world = self._world
        session_id = session_id or world.new_id("ses")
        if session_id not in world.sessions:
            world.sessions[session_id] = SimulatedSession(
                world,
                session_id,
                directory=os.fspath(directory),
                title=title,
                execution=execution or Execution(),
                marker=marker,
            )
        return world.sessions[session_id]

    def drop_stream(self) -> None:
        """End the event stream once. `faults.fail("events")` prevents it from reconnecting."""
        self._world.drop_streams()

    def go_away(self) -> None:
        """Become unreachable. The sessions keep running."""
        self._world.away = True
        self._world.drop_streams()

    def come_back(self) -> None:
        self._world.away = False

    def unload_location(self, directory: str | os.PathLike[str]) -> None:
        """Unload a location: its tools and questions are lost, and its shells end with no event. Turns continue."""
        directory = os.fspath(directory)
        self._world.tool_hosts.pop(directory, None)
        for question in list(self._world.questions[directory].values()):
            question.dismiss()
        for shell in list(self._world.shells[directory].values()):
            shell.end_without_event()
        self._world.emit(LocationUnloaded(directory=directory))

    def restart(self, *, resume: bool = False) -> None:
        """Die and start again. Inboxes survive; turns, shells, questions, environments and tools do not.

        With `resume`, as in OpenCode's service, the roots and background children that were in a turn go on.
        """
        world = self._world
        world.drop_streams()
        world.tool_hosts.clear()
        cut = self.busy
        resumed = [each for each in cut if resume and (not each.caller or each.caller.background)]
        for session in cut:
            session.cut_off()
        for session in world.sessions.values():
            session.environment = None
            session.caller = session.caller if resume else None
            for shell in list(session.shells.values()):
                shell.end_without_event()
        if world.gate:
            world.gate.reset(is_installed=world.gate.is_installed)
        for session in resumed:
            session.receive(_RESUME_TEXT, "runtime")
