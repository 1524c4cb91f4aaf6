from pathlib import Path

import trio
from trio.testing import wait_all_tasks_blocked

from missiond import Plan, PlanTask
from missiond.rules.prompts import parse_header
from tests.worktrees.support import make_repository, run_git


def make_task(key, *blocked_by, **more):
    return PlanTask(key=key, brief=f"Do {key}.", blocked_by=list(blocked_by), **more)


def make_plan(*tasks):
    return Plan(tasks=[make_task(task) if isinstance(task, str) else task for task in tasks])


def init_repository(directory):
    make_repository(Path(directory))
    run_git(directory, "config", "user.name", "missiond")
    run_git(directory, "config", "user.email", "missiond@example.invalid")
    return Path(directory)


class PlanRun:
    """A mission on the simulator. Its sessions stay in their turn until the test ends it."""

    def __init__(self, runtime, mission):
        self.runtime, self.mission = runtime, mission

    @classmethod
    async def start(cls, runtime, workspace, *tasks, **options):
        if tasks:
            options["plan"] = make_plan(*tasks)
        mission = await workspace.create_mission("Add CSV export", **options)
        await mission.play()
        await wait_all_tasks_blocked()
        return cls(runtime, mission)

    @property
    def coordinator(self):
        return self.runtime[self.mission.coordinator]

    @property
    def workers(self):
        headers = (
            (parse_header(item.text), session)
            for session in self.runtime.sessions.values()
            for item in session.received
        )
        return {header[1]: session for header, session in headers if header}

    @property
    def active_keys(self):
        return sorted(key for key, session in self.workers.items() if session.active)

    def get_path(self, key, name=""):
        return Path(self.workers[key].directory, name)

    def get_last_prompt(self, key):
        return self.workers[key].received[-1].text

    async def answer(self, key, text="Done.", files=()):
        for name, content in dict(files).items():
            self.get_path(key, name).write_text(content)
        self.workers[key].end_turn(text)
        await trio.sleep(5)

    async def get_task(self, key):
        return (await self.mission.snapshot()).task(key)

    async def get_statuses(self):
        return {task.key: task.status for task in (await self.mission.snapshot()).tasks}
