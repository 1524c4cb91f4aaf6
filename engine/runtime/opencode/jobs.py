"""Background jobs of newer OpenCode versions, such as `execute` scripts. They survive an interrupt.

To the engine a job is a background shell: it has an owner, it can be ended, and its result wakes the owner.
"""

from msgspec import field

from missiond_protocol.base import Record

from ..values import Shell
from . import wire
from .api import Api, quote_segment
from .capabilities import JOBS_PATH

JOB_EVENT_TYPE = "experimental.job.updated"


class Job(Record):
    id: str
    kind: str
    status: str
    session_id: str = field(name="sessionID")
    time: wire.Times = wire.Times()

    @property
    def has_own_api(self) -> bool:
        """Shells and subagents are listed as jobs too, but are tracked and ended through their own routes."""
        return self.kind in ("shell", "subagent")

    def to_shell(self, directory: str) -> Shell:
        return Shell(
            id=self.id,
            directory=directory,
            session_id=self.session_id,
            started_at=int(self.time.started),
            is_job=True,
        )


class JobEvent(Record):
    info: Job


async def list_jobs(api: Api, directory: str) -> list[Shell]:
    """Jobs have no location, so those of the whole server are returned for every `directory`."""
    jobs = await api.get(JOBS_PATH, wire.Data[list[Job]], {"status": "running"})
    return [job.to_shell(directory) for job in jobs.data if not job.has_own_api]


async def cancel_job(api: Api, job_id: str) -> None:
    await api.call("POST", f"{JOBS_PATH}/{quote_segment(job_id)}/cancel")
