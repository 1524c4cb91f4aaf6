"""The part of `stop --all` that ends work outside the active missions."""

from concurrent.futures import ThreadPoolExecutor

from missiond_protocol import ids
from missiond_protocol.api.leftovers import StopLeftovers, StopOrphans, StoppedLeftover
from missiond_protocol.errors import MissionError
from missiond_protocol.mission import MissionMap

from ..display.display_text import Phrase, format_count
from .output import shorten_id
from .scope import Scope

_MAX_CONCURRENCY = 16


def stop_leftovers(
    scope: Scope, stopped_missions: list[MissionMap], errors: list[dict[str, str | None]]
) -> list[StoppedLeftover]:
    """Append each failure to `errors`. `stopped_missions` have just had a Stop, and get no second one."""
    projects = scope.get_all_projects()
    requests: list[StopLeftovers | StopOrphans] = [
        StopLeftovers(
            workspace_id=project.id,
            skip_mission_ids=[mission.id for mission in stopped_missions if mission.project_id == project.id],
        )
        for project in projects
    ]
    if scope.directory_was_given:
        # The project itself may be newer than a restored backup.
        project_ids = {ids.derive_project_id(str(scope.directory)), *(project.id for project in projects)}
        requests += [StopOrphans(project_id=project_id) for project_id in project_ids]
    else:
        requests.append(StopOrphans())
    failures: dict[str, str | None] = {}

    def send_request(request: StopLeftovers | StopOrphans) -> list[StoppedLeftover]:
        try:
            reply = scope.perform(request)
        except MissionError as error:
            failures[str(error)] = error.code
            return []
        failures.update(dict.fromkeys(reply.errors, "runtime-unavailable"))
        return reply.stopped

    with ThreadPoolExecutor(_MAX_CONCURRENCY) as pool:
        stopped = [leftover for results in pool.map(send_request, requests) for leftover in results]
    for message, code in failures.items():
        errors.append({"error": f"Could not check for leftover work. {message}", "code": code})
    return stopped


def describe_stopped(leftover: StoppedLeftover) -> Phrase:
    subject = f"“{leftover.label}” ({shorten_id(leftover.mission_id)})"
    if leftover.error:
        return Phrase(f"Could not stop what {subject} left running. {leftover.error}", "bad")
    totals = {"shell": leftover.shells, "process": leftover.processes}
    ended = ", ".join(format_count(total, noun) for noun, total in totals.items() if total)
    text = f"Stopped what {subject} left running{': ' + ended if ended else ''}."
    if leftover.complete:
        return Phrase(f"{text} Verified quiet.", "good")
    return Phrase(f"{text} It could not be verified that all of it has ended.", "bad")
