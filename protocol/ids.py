"""Deterministic ids. They use no randomness or time, so a retry finds what the first attempt created."""

from hashlib import sha256

from msgspec import json


def _derive_id(prefix: str, *parts: str) -> str:
    # Encoding the parts as JSON keeps ("a", "bc") apart from ("ab", "c").
    return prefix + sha256(json.encode(parts)).hexdigest()[:24]


def compute_fingerprint(payload: object) -> str:
    """Hash `payload`, to distinguish a replay from a different request with the same request id."""
    return sha256(json.encode(payload, order="sorted")).hexdigest()[:24]


def derive_project_id(directory: str) -> str:
    return _derive_id("prj_", directory)


def derive_mission_id(project_id: str, *request: str) -> str:
    return _derive_id("msn_", project_id, *request)


def derive_schedule_id(project_id: str, request_id: str) -> str:
    return _derive_id("sch_", project_id, request_id)


def derive_run_id(schedule_id: str, *trigger: str) -> str:
    return _derive_id("psg_", schedule_id, *trigger)


def derive_task_id(mission_id: str, task_key: str) -> str:
    return _derive_id("tsk_", mission_id, task_key)


def derive_report_id(mission_id: str, task_key: str, *, is_native: bool) -> str:
    return _derive_id("rpt_", mission_id, task_key, "readout" if is_native else "report")


def derive_event_id(mission_id: str, *purpose: str) -> str:
    return _derive_id("evt_", mission_id, *purpose)


def derive_coordinator_id(mission_id: str) -> str:
    return _derive_id("ses_", mission_id, "coordinator")


def derive_specialist_id(mission_id: str, task_id: str) -> str:
    return _derive_id("ses_", mission_id, task_id)


def derive_announcement_id(*purpose: str) -> str:
    return _derive_id("ann_", *purpose)


def derive_message_id(*purpose: str) -> str:
    return _derive_id("msg_", *purpose)


def derive_start_message_id(mission_id: str) -> str:
    """Return one id for every Play, since a Pause may interrupt a Play whose message was already admitted."""
    return derive_message_id(mission_id, "start")
