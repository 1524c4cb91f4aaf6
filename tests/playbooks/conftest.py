import pytest

from tests.playbooks.harness import PlaybookHarness


@pytest.fixture
async def start_playbook(mission_kernel, mission_workspace):
    """Start a mission of a playbook on the simulator."""

    async def start_playbook(template, objective="Get it right", **options):
        mission = await mission_workspace.create_mission(objective, template=template, **options)
        await mission.play()
        return PlaybookHarness(mission_kernel, mission)

    return start_playbook
