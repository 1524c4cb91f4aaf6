"""Reads a mission's transcripts for the playbook rules that must not rely on a model's claims."""

from dataclasses import dataclass

import trio

from missiond_protocol.artifacts import Discovery, HumanDecision, NativeCall, Provenance
from missiond_protocol.conversation import Message, ToolCall
from missiond_protocol.errors import InvalidInput
from missiond_protocol.parsing import parse
from missiond_protocol.plan import ContractReference, Native, Task
from missiond_protocol.selection import ModelRef

from ...actors.mission import MissionActor
from ...rules.prompts import format_header, parse_header
from ...runtime.interface import RuntimeCallError, RuntimeNotFoundError
from .answer_provenance import AnswerProvenance, AnswerRecord

_TIMEOUT_S = 10
_PAGE_SIZE = 200
_MAX_MESSAGES = 5_000
_MAX_CANDIDATES = 32


@dataclass(frozen=True)
class _Launch:
    """A `subagent` call whose prompt has a task's header."""

    parent_id: str
    message_id: str
    call: ToolCall
    child_id: str


class TranscriptVerifier:
    """Reads on demand. It uses transcripts because, unlike the session index, they survive a restart."""

    def __init__(self, provenance: AnswerProvenance, actor: MissionActor) -> None:
        self._provenance = provenance
        self._actor = actor
        self._mission = actor.state
        self._deadline = trio.current_time() + _TIMEOUT_S
        self._transcripts: dict[str, list[Message]] = {}
        self._is_truncated = False

    async def decisions(self, task: Task, form_id: str | None = None) -> Discovery:
        candidates: list[HumanDecision] = []
        with trio.move_on_at(self._deadline):
            try:
                all_verified = await self._collect_decisions(task, form_id, candidates)
            except RuntimeCallError:
                all_verified = False
            complete = all_verified and not self._is_truncated and len(candidates) <= _MAX_CANDIDATES
            return Discovery(candidates=candidates[-_MAX_CANDIDATES:], complete=complete)
        return Discovery(candidates=candidates[-_MAX_CANDIDATES:], complete=False)

    async def models(self, task: Task) -> set[ModelRef] | None:
        with trio.move_on_at(self._deadline):
            try:
                sessions = await self._list_conversations(task)
                messages = await self._get_transcript(sessions[0]) if sessions else []
            except RuntimeCallError:
                return None
            models = {message.model for message in messages if message.model}
            return models if models or not self._is_truncated else None
        return None

    async def _collect_decisions(
        self, task: Task, form_id: str | None, candidates: list[HumanDecision]
    ) -> bool:
        """Append the task's verified answers to `candidates`, oldest first. Return whether all were verified."""
        all_verified = True
        records = await self._provenance.list_records(self._actor)
        for record in sorted(records, key=lambda record: record.answered_at):
            form = record.question
            if form_id not in (None, form.id):
                continue
            if form.session_id == self._mission.coordinator_id:
                launch = None
                keys = [field.key for field in form.fields if field.title.strip() == task.key]
            else:
                launch = await self._find_asking_launch(task, record)
                keys = [field.key for field in form.fields] if launch else []
            for key in keys:
                if record.confirmed and not record.answer.get(key):
                    continue  # The user left this field empty.
                if record.confirmed and (decision := await self._verify_answer(task, record, key, launch)):
                    candidates.append(decision)
                else:
                    all_verified = False
        return all_verified

    async def _find_asking_launch(self, task: Task, record: AnswerRecord) -> _Launch | None:
        """Return the call that launched the asking session for `task`, if it still had that task when it asked."""
        form = record.question
        launches = [
            launch for launch in await self._list_launches(task) if launch.child_id == form.session_id
        ]
        messages = await self._get_transcript(form.session_id) if launches else []
        if not messages or format_header(self._mission, task) not in messages[-1].text:
            return None
        is_on_task = _get_assignment_at(messages, form.message_id) == (self._mission.id, task.key)
        return launches[-1] if is_on_task else None

    async def _verify_answer(
        self, task: Task, record: AnswerRecord, key: str, launch: _Launch | None
    ) -> HumanDecision | None:
        """Return the decision if the transcript contains the same question and answer as `record`."""
        form, answer = record.question, record.answer[key]
        field_index, field = next(
            (index, field) for index, field in enumerate(form.fields) if field.key == key
        )
        recorded = (
            call
            for message in await self._get_transcript(form.session_id)
            if message.id == form.message_id
            for call in message.tool_calls
            if call.id == form.tool_call_id
        )
        call = next(recorded, None)
        if not (call and call.answers and form.message_id and isinstance(answer, str | list)):
            return None
        asked = [question.get("question") for question in call.input.get("questions", [])]
        exchanges = list(zip(asked, call.answers, strict=False))
        given = [answer] if isinstance(answer, str) else answer
        if exchanges[field_index : field_index + 1] != [(field.description, given)]:
            return None
        generation = task.contract_generation
        provenance = Provenance(
            kind="native-form-answer",
            contract=ContractReference(mission_id=self._mission.id, task_key=task.key, generation=generation),
            native_call=_make_native_call(launch, generation) if launch else None,
            session_id=form.session_id,
            form_id=form.id,
            message_id=form.message_id,
            tool_call_id=call.id,
            field_key=key,
        )
        decision = HumanDecision(
            kind="decision", question=field.description, answer=answer, provenance=provenance
        )
        try:
            return parse(decision, HumanDecision)
        except InvalidInput:  # a question or an answer beyond the artifact's limits
            return None

    async def _list_conversations(self, task: Task) -> list[str]:
        """List the sessions that were assigned the task, the latest first."""
        if task.actor_session_id:
            return [task.actor_session_id]
        return list(dict.fromkeys(launch.child_id for launch in await self._list_launches(task)))

    async def _list_launches(self, task: Task) -> list[_Launch]:
        """List the launches by the task's expected parent, the latest first."""
        mission, mode = self._mission, task.execution_mode
        parent_key = mode.parent_task_key if isinstance(mode, Native) else None
        parents = (
            await self._list_conversations(mission.tasks[parent_key])
            if parent_key
            else [mission.coordinator_id]
        )
        return [
            _Launch(parent_id, message.id, call, call.child_id)
            for parent_id in parents
            for message in await self._get_transcript(parent_id)
            for call in reversed(message.tool_calls)
            if call.child_id and parse_header(str(call.input.get("prompt"))) == (mission.id, task.key)
        ]

    async def _get_transcript(self, session_id: str) -> list[Message]:
        """Return the messages, newest first. A deleted session has none."""
        if session_id not in self._transcripts:
            self._transcripts[session_id] = await self._read_transcript(session_id)
        return self._transcripts[session_id]

    async def _read_transcript(self, session_id: str) -> list[Message]:
        messages: list[Message] = []
        cursor = None
        while len(messages) < _MAX_MESSAGES:
            try:
                page = await self._actor.get_link(session_id).runtime.read_transcript(
                    session_id, limit=_PAGE_SIZE, cursor=cursor
                )
            except RuntimeNotFoundError:
                return []
            messages += page.messages
            if (cursor := page.cursor) is None:
                return messages
        self._is_truncated = True
        return messages


def _get_assignment_at(newest_first: list[Message], message_id: str | None) -> tuple[str, str] | None:
    """Return the latest header that the session had received when it wrote `message_id`."""
    assigned = None
    for message in reversed(newest_first):
        if message.id == message_id:
            break
        if message.origin == "subagent-call":
            assigned = parse_header(message.text) or assigned
    return assigned


def _make_native_call(launch: _Launch, generation: int) -> NativeCall:
    return NativeCall(
        generation=generation,
        parent_session_id=launch.parent_id,
        parent_message_id=launch.message_id,
        tool_call_id=launch.call.id,
    )
