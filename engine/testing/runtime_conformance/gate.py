"""The optional gate. The checks are skipped for a runtime without one."""

from ...common.concurrency import Signal
from ...runtime.gate import CallOutcome, Gate, GateRequest, RunningCalls
from .context import ConformanceContext, build_message, requires


class _Recorder:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.requests: list[GateRequest] = []
        self.outcomes: dict[GateRequest, CallOutcome] = {}
        self.changed = Signal()

    def on_request(self, request: GateRequest) -> None:
        self.requests.append(request)
        self.changed.notify()

    def on_result(self, request: GateRequest, outcome: CallOutcome, child_id: str | None) -> None:
        self.outcomes[request] = outcome
        self.changed.notify()

    def on_connection_changed(self, gate: Gate) -> None:
        pass

    async def receive_request(self) -> GateRequest:
        await self.changed.wait_until(lambda: self.requests)
        return self.requests.pop(0)


async def _start_gated_root(context: ConformanceContext) -> tuple[_Recorder, GateRequest]:
    """Return the first request of a registered root, not yet admitted."""
    gate = context.runtime.gate
    assert gate
    recorder, root_id = _Recorder(gate), await context.create_idle_root()
    gate.register(root_id, context.directory, recorder, [])
    await gate.connect(context.directory)
    assert gate.unavailable_reason is None
    await context.runtime.send(root_id, build_message())
    return recorder, await recorder.receive_request()


class GateChecks:
    @requires("gate")
    async def test_only_a_registered_family_waits_for_admission(self, context: ConformanceContext) -> None:
        recorder, request = await _start_gated_root(context)
        assert (request.kind, request.session_id, request.is_admitted) == ("model", request.root_id, False)
        await context.finish_turn(await context.create_busy_root())
        assert await context.filter_active(request.root_id)
        assert not recorder.requests

        recorder.gate.admit(request)
        await context.finish_turn(request.root_id)
        await recorder.changed.wait_until(lambda: recorder.outcomes)
        assert recorder.outcomes == {request: "completed"}

    @requires("gate")
    async def test_closing_cuts_a_request_and_keeps_the_turn(self, context: ConformanceContext) -> None:
        recorder, request = await _start_gated_root(context)
        gate, root_id = recorder.gate, request.root_id
        gate.admit(request)
        await context.stage.model_is_asked(root_id)

        gate.close(root_id, [], "pause-1")
        await recorder.receive_request()
        assert recorder.outcomes == {request: "cut"}
        assert await gate.inspect(root_id) == {root_id: RunningCalls()}
        assert await context.filter_active(root_id)
        assert await gate.open(root_id) == "pause-1"

        await context.runtime.interrupt(root_id)
        await recorder.changed.wait_until(lambda: len(recorder.outcomes) == 2)
        assert await gate.open(root_id) is None

    @requires("gate")
    async def test_a_waiting_request_passes_to_the_next_listener_until_withdrawn(
        self, context: ConformanceContext
    ) -> None:
        first, request = await _start_gated_root(context)
        gate, second = first.gate, _Recorder(first.gate)
        gate.detach(request.root_id, first)
        gate.register(request.root_id, context.directory, second, [])
        assert not (await second.receive_request()).is_admitted

        await gate.withdraw(request.root_id, second)
        await context.finish_turn(request.root_id)
