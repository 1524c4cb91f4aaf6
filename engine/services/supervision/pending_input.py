"""The forms and permission requests that wait for a user. They are stored because the runtime can drop them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import trio
from msgspec import field
from msgspec.structs import asdict, replace

from missiond_protocol import ids
from missiond_protocol.activity import AttentionItem
from missiond_protocol.base import Record
from missiond_protocol.conversation import AnswerValue, Question
from missiond_protocol.events import ControlRequested, Event

from ...actors.mission import MissionActor
from ...common.concurrency import retry
from ...common.feed import Feed
from ...common.supervision import Backoff, ChildSpec
from ...journal.table import Table
from ...rules import prompts
from ...runtime import events as ev
from ...runtime.index.session_tree import Family
from ...runtime.interface import RuntimeCallError, RuntimeNotFoundError, RuntimeRequestError
from ...runtime.timeout import call_with_timeout
from ...runtime.values import Marker, OutgoingMessage
from ..base import Service
from ..control import last_turn
from ..mission_records import MissionRecords
from ..missions import publish_activity
from ..notifications.notifier import Notifier
from ..observation import Observation
from ..sessions.roots import RootRegistry
from .answer_provenance import AnswerProvenance

_DROP_WINDOW_S = 1
"""The runtime closes a form within this time of the event that says that it unloads the location."""
_MAX_SEARCHED_MESSAGES = 50

_ANSWER_DELIVERY = ChildSpec("delivery of a stored answer", backoff=Backoff())
_DISMISSAL_CHECK = ChildSpec("check of a closed question")
_ANSWER_CHECK = ChildSpec("check of a dropped question")


class StoredQuestion(Record):
    item: AttentionItem
    root_id: str
    answer: dict[str, AnswerValue] | None = None
    """An answer that was given after the runtime dropped the question, and has not been sent yet."""
    by_user: bool = field(default=False, name="byPerson")


QUESTIONS = Table("question", StoredQuestion)


@dataclass
class PendingInput(Service):
    questions: MissionRecords[StoredQuestion]
    provenance: AnswerProvenance
    roots: RootRegistry
    notifier: Notifier
    feed: Feed

    def __post_init__(self) -> None:
        self.listeners: list[Callable[[MissionActor], None]] = []
        """Called when a question starts or stops waiting without a runtime event."""

    async def load(self) -> None:
        await self.questions.load()

    def list_items(self, mission: MissionActor) -> list[AttentionItem]:
        """List the unanswered items, oldest first, including expired permission requests."""
        return [
            replace(stored.item, state="kept" if stored.item.kind == "form" else "expired")
            if _is_dropped(mission, stored)
            else stored.item
            for stored in self.questions[mission.id].values()
            if stored.answer is None
        ]

    def list_waiting(self, mission: MissionActor) -> list[AttentionItem]:
        return [item for item in self.list_items(mission) if item.state != "expired"]

    def has_forms(self, mission: MissionActor) -> bool:
        """Return whether a form waits for its answer, or an answer waits to be sent."""
        return any(stored.item.kind == "form" for stored in self.questions[mission.id].values())

    def remove(self, mission: MissionActor, question_id: str) -> None:
        self._set(mission, question_id, None)

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        if not mission.state.active:
            self._track_last_turn(mission)
            return
        is_play = bool(events) and isinstance(events[0], ControlRequested) and events[0].action == "start"
        for question_id, stored in list(self.questions[mission.id].items()):
            if is_play and _is_expired(mission, stored):
                self.remove(mission, question_id)
            elif stored.answer is not None and mission.state.accepts_work:
                self.start_delivery(mission, question_id)

    def on_runtime_event(self, mission: MissionActor, family: Family, event: ev.RuntimeEvent | None) -> None:
        match event:
            case _ if not mission.state.active:
                self._track_last_turn(mission)
            case ev.QuestionAsked():
                self._store_open_questions(mission, family)
            case ev.QuestionClosed() if stored := self.questions[mission.id].get(event.question_id):
                if event.answered or stored.item.is_global:
                    self.remove(mission, event.question_id)
                elif mission.halted_at is None:
                    check = partial(self._remove_if_dismissed, mission, stored)
                    mission.supervisor.start(_DISMISSAL_CHECK, check, event.question_id)
            case ev.TurnStarted():
                for stored in list(self.questions[mission.id].values()):
                    if stored.item.session_id == event.session_id and _is_expired(mission, stored):
                        self.remove(mission, stored.item.id)
            case None if family.is_synced:
                self._store_open_questions(mission, family)
                for item in self.list_items(mission):
                    if item.state == "kept" and (item.is_global or item.session_id in family.members):
                        check = partial(
                            self._remove_if_answered, mission, self.questions[mission.id][item.id]
                        )
                        mission.supervisor.start(_ANSWER_CHECK, check, item.id)

    def start_delivery(self, mission: MissionActor, question_id: str) -> None:
        deliver = partial(self.deliver_answer, mission, question_id)
        mission.supervisor.start(_ANSWER_DELIVERY, deliver, question_id, rerun=True)

    async def deliver_answer(self, mission: MissionActor, question_id: str) -> None:
        """Send a stored answer to the root, because a child that is prompted directly never reports back."""
        stored = self.questions[mission.id].get(question_id)
        if stored is None or stored.answer is None or not mission.state.accepts_work:
            return
        await call_with_timeout(mission.families[stored.root_id].wait_until_synced)
        if not _is_dropped(mission, stored):
            # It was answered while the runtime was unreachable, and is still open there.
            await self._answer_in_runtime(mission, stored, stored.answer)
            return
        asker = None if stored.item.session_id == stored.root_id else stored.item.asker
        message = OutgoingMessage(
            id=ids.derive_message_id(mission.id, "answer", question_id),
            kind="synthetic",
            text=prompts.format_stored_answer(asker, stored.item, stored.answer),
            marker=Marker(mission_id=mission.id, kind="recovery"),
            # A queued answer would wait for the end of a turn in which the model repeats the question.
            delivery="steer",
        )
        with suppress(RuntimeNotFoundError):
            await self.roots.get(stored.root_id).send(mission, message)
        self.remove(mission, question_id)

    async def _answer_in_runtime(
        self, mission: MissionActor, stored: StoredQuestion, answer: dict[str, AnswerValue]
    ) -> None:
        link, item = mission.get_link(stored.root_id), stored.item
        await link.offer_tools(item.directory)
        try:
            await self.provenance.answer_form(link.runtime, item, answer, by_user=stored.by_user)
        except RuntimeNotFoundError:
            raise
        except RuntimeRequestError as error:
            if item.id in self.questions[mission.id]:
                self._set(mission, item.id, replace(stored, answer=None))
                text = f"needs you. Your answer to {item.asker} was refused: {error}"
                self.notifier.announce(mission, "needs-you", f"{item.id} {answer}", text)
        else:
            self.remove(mission, item.id)

    def _set(self, mission: MissionActor, question_id: str, stored: StoredQuestion | None) -> None:
        self.questions.set(mission.id, question_id, stored)
        publish_activity(self.feed, mission)
        for listener in self.listeners:
            listener(mission)

    def _store_open_questions(self, mission: MissionActor, family: Family) -> None:
        if mission.get_link(family.root.id).index.questions:
            self._store(mission, family, Observation(mission).list_questions(family.root.id))

    def _track_last_turn(self, mission: MissionActor) -> None:
        """An ended mission receives no messages, so a question is listed only while the runtime has it open."""
        coordinator_id = mission.state.coordinator_id if mission.state.revision else ""
        questions = mission.get_link(coordinator_id).index.questions
        active_ids = last_turn.get_active_ids(mission) if questions else ()
        still_open = {
            key: question for key, question in questions.items() if question.session_id in active_ids
        }
        for question_id in [key for key in self.questions[mission.id] if key not in still_open]:
            self.remove(mission, question_id)
        if still_open:
            self._store(mission, mission.families[coordinator_id], still_open.values())

    def _store(self, mission: MissionActor, family: Family, questions: Iterable[Question]) -> None:
        for question in questions:
            if question.id not in self.questions[mission.id]:
                asker = family.members.get(question.session_id)
                name = (asker.session.title or asker.id) if asker else "The runtime"
                item = AttentionItem(
                    **asdict(question),
                    mission_id=mission.id,
                    asker="The coordinator" if question.session_id == mission.state.coordinator_id else name,
                    task_key=Observation(mission).get_task_keys().get(question.session_id),
                )
                self.questions.set(mission.id, question.id, StoredQuestion(item=item, root_id=family.root.id))
                text = f"needs you. {item.asker} {_describe_question(question)}"
                self.notifier.announce(mission, "needs-you", question.id, text)

    async def _remove_if_dismissed(self, mission: MissionActor, closed: StoredQuestion) -> None:
        """Remove a question that a user dismissed in the runtime, but keep one that the runtime dropped."""
        await trio.sleep(_DROP_WINDOW_S)
        disturbed_at = mission.get_link(closed.root_id).index.get_last_disruption_time(closed.item.directory)
        was_dropped = trio.current_time() - disturbed_at <= 2 * _DROP_WINDOW_S
        stored = self.questions[mission.id].get(closed.item.id)
        if stored and stored.answer is None and not was_dropped and mission.halted_at is None:
            self.remove(mission, closed.item.id)

    async def _remove_if_answered(self, mission: MissionActor, stored: StoredQuestion) -> None:
        """Remove a question that was answered in the runtime while the event stream was down."""
        item = stored.item
        if not item.is_global:
            runtime = mission.get_link(stored.root_id).runtime
            read = partial(
                call_with_timeout,
                partial(runtime.read_transcript, item.session_id, limit=_MAX_SEARCHED_MESSAGES),
            )
            messages = (await retry(read, (RuntimeCallError,), exclude=(RuntimeRequestError,))).messages
            calls = (
                call for message in messages if message.id == item.message_id for call in message.tool_calls
            )
            if not any(call.id == item.tool_call_id and call.answers for call in calls):
                return
        self.remove(mission, item.id)


def _is_dropped(mission: MissionActor, stored: StoredQuestion) -> bool:
    """Return whether the runtime has dropped the question. While its family is not synced it counts as open."""
    family = mission.families.get(stored.root_id)
    return (
        bool(family and family.is_synced)
        and stored.item.id not in mission.get_link(stored.root_id).index.questions
    )


def _is_expired(mission: MissionActor, stored: StoredQuestion) -> bool:
    return stored.item.kind == "permission" and _is_dropped(mission, stored)


def _describe_question(question: Question) -> str:
    if question.kind == "permission":
        # The resources are omitted: a command line can contain a secret, and this text goes to webhooks.
        return f"asks for permission to use {question.action}."
    text = " ".join(field.description or field.title for field in question.fields)
    return f"asks: {text.strip() or question.title}"
