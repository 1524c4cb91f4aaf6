"""The stored proof that a user answered a form through missiond."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from missiond_protocol.activity import AttentionItem
from missiond_protocol.base import Record, narrow_record
from missiond_protocol.conversation import AnswerValue, Question

from ...actors.mission import MissionActor
from ...common.supervision import ChildSpec
from ...journal.project import ProjectJournal
from ...journal.store import StoreFailure
from ...journal.table import Table
from ...runtime.interface import Runtime, RuntimeRequestError, RuntimeUnavailableError
from ...runtime.timeout import call_with_timeout

ANSWER = ChildSpec("answer", restart="temporary", shutdown="wait")
"""A user's answer in progress. A mission has at most one at a time."""


class AnswerRecord(Record):
    question: Question
    answer: dict[str, AnswerValue]
    answered_at: int
    via: str = "ui"
    confirmed: bool = False
    """Whether the runtime accepted the answer. Only a confirmed record is proof."""


ANSWER_RECORDS = Table("answer-mark", AnswerRecord)
"""Keyed by `<mission id>/<form id>`."""


@dataclass
class AnswerProvenance:
    journal: ProjectJournal
    clock: Callable[[], int]

    async def list_records(self, mission: MissionActor) -> list[AnswerRecord]:
        # A model can act on an answer before its record is confirmed, so wait for an answer in progress.
        if answer := mission.supervisor.find(ANSWER):
            await answer.wait()
        return [record for _, record in await self.journal.scan(ANSWER_RECORDS, prefix=f"{mission.id}/")]

    async def answer_form(
        self, runtime: Runtime, item: AttentionItem, values: dict[str, AnswerValue], *, by_user: bool
    ) -> None:
        """Answer the form. A definite failure restores the previous record; a lost reply leaves it unconfirmed."""
        key = f"{item.mission_id}/{item.id}"
        record = AnswerRecord(question=narrow_record(item, Question), answer=values, answered_at=self.clock())

        async def store(record: AnswerRecord | None) -> None:
            # The answer is delivered even if its record cannot be stored.
            with suppress(StoreFailure):
                if by_user:
                    await self.journal.commit(
                        [ANSWER_RECORDS.put(key, record) if record else ANSWER_RECORDS.remove(key)]
                    )

        previous = None
        with suppress(StoreFailure):
            previous = await self.journal.get(ANSWER_RECORDS, key)
        await store(record)
        try:
            await call_with_timeout(partial(runtime.answer_form, item, values))
        except RuntimeRequestError, RuntimeUnavailableError:
            await store(previous)
            raise
        await store(replace(record, confirmed=True))
