import pytest


@pytest.fixture
async def announcements(mission_kernel, nursery):
    """The announcements of the kernel's first life, as they are made."""
    announcements = []

    async def listen(task_status):
        async with mission_kernel.changes() as changes:
            task_status.started()
            async for change in changes:
                if change.announcement:
                    announcements.append(change.announcement)

    await nursery.start(listen)
    return announcements
