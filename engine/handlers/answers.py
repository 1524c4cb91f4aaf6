"""Lists the questions and permission requests that wait for a user, and delivers the answers."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api.people import Answer, Answered, AttentionList, ListAttention
from missiond_protocol.conversation import AnswerValue
from missiond_protocol.errors import Conflict, InvalidInput, NotFound
from missiond_protocol.parsing import make_input_error

from ..actors.mission import MissionActor
from ..common.errors import EXPECTED_ERRORS
from ..runtime.interface import Runtime, RuntimeNotFoundError, RuntimeRequestError
from ..runtime.timeout import call_with_timeout
from ..services.missions import publish_activity
from ..services.supervision.answer_provenance import ANSWER
from ..supervisors.project import Project

_SYNC_TIMEOUT_S = 5


async def list_attention(project: Project, request: ListAttention) -> AttentionList:
    missions = project.missions
    selected = (
        [await missions.get_existing(request.mission_id)] if request.mission_id else missions.open.values()
    )
    items = {item.id: item for mission in selected for item in project.pending_input.list_items(mission)}
    return AttentionList(items=list(items.values()))


async def submit_answer(project: Project, request: Answer) -> Answered:
    """Answers to one mission are serialized, and each runs in its own task, so none is left half recorded."""
    while previous := (supervisor := _find_item(project, request.item_id)[0].supervisor).find(ANSWER):
        await previous.wait()
    return await supervisor.start(ANSWER, partial(_deliver_answer, project, request)).result()


def _find_item(project: Project, item_id: str) -> tuple[MissionActor, AttentionItem]:
    for mission in project.missions.open.values():
        for item in project.pending_input.list_items(mission):
            if item.id == item_id:
                return mission, item
    raise _make_not_waiting_error(item_id)


def _make_not_waiting_error(item_id: str) -> NotFound:
    return NotFound(
        "attention-not-found", f"{item_id} waits for no answer. It may have been answered already."
    )


async def _deliver_answer(project: Project, request: Answer) -> Answered:
    mission, item = _find_item(project, request.item_id)
    root_id = project.pending_input.questions[mission.id][item.id].root_id
    link, family = mission.get_link(root_id), mission.families[root_id]
    # Just after a restart, the question's state is unknown until its family is synced.
    with trio.move_on_after(_SYNC_TIMEOUT_S):
        await family.wait_until_synced()
    if is_synced := family.is_synced:
        # The answer wakes a model, which after a restart would call the previous tool endpoint.
        with suppress(*EXPECTED_ERRORS):
            await link.offer_tools(item.directory)
    mission, item = _find_item(project, request.item_id)
    is_dismissal = item.state != "open" and request.decision == "reject"
    try:
        if is_dismissal:
            pass
        elif item.kind == "permission":
            if item.session_id in family.suspended_ids and request.decision in ("once", "always"):
                raise Conflict(
                    "mission-not-running", "The mission is paused. Play it before you grant a permission."
                )
            await _answer_permission(link.runtime, item, request)
        elif request.answer is None or request.decision:
            raise make_input_error("This is a question: give answer, with a value for each field's key.")
        else:
            _check_keys(item, request.answer)
            if item.state == "kept" or not is_synced:
                return await _store_answer(project, mission, item, request)
            await project.provenance.answer_form(
                link.runtime, item, request.answer, by_user=not request.automated
            )
    except RuntimeNotFoundError:
        raise _make_not_waiting_error(item.id) from None
    except RuntimeRequestError as error:
        raise InvalidInput("invalid-answer", str(error)) from None
    project.pending_input.remove(mission, item.id)
    return Answered(delivery="dismissed" if is_dismissal else "answered")


async def _answer_permission(runtime: Runtime, item: AttentionItem, request: Answer) -> None:
    if request.decision is None or request.answer is not None:
        raise make_input_error("This is a permission request: give decision, as once, always or reject.")
    if item.state == "expired":
        raise Conflict(
            "permission-expired", "This request has expired. The agent asks again if it still needs it."
        )
    await call_with_timeout(partial(runtime.answer_permission, item, request.decision, request.message))


async def _store_answer(
    project: Project, mission: MissionActor, item: AttentionItem, request: Answer
) -> Answered:
    pending_input = project.pending_input
    stored = replace(
        pending_input.questions[mission.id][item.id], answer=request.answer, by_user=not request.automated
    )
    await pending_input.questions.save(mission.id, item.id, stored)
    publish_activity(project.context.feed, mission)
    if not mission.get_link(stored.root_id).index.unavailable_reason:
        with suppress(*EXPECTED_ERRORS):
            await pending_input.deliver_answer(mission, item.id)
    if item.id not in pending_input.questions[mission.id]:
        return Answered(delivery="sent")
    pending_input.on_commit(mission, ())
    return Answered(delivery="waiting")


def _check_keys(item: AttentionItem, values: Mapping[str, AnswerValue]) -> None:
    keys = [field.key for field in item.fields]
    needs_value = any(field.required and not field.when for field in item.fields)
    if (needs_value and not values) or not values.keys() <= set(keys):
        raise InvalidInput("invalid-answer", f"answer takes these keys: {', '.join(keys)}.")
