"""The templates are compiled before anybody asks for a page, and never during a request."""

import pytest
import trio

from missiond.server.dashboard.templating import TEMPLATES, compile_templates


@pytest.fixture
def busy_probes(monkeypatch):
    """The `is_busy` callbacks that the daemon passes to the template compiler."""
    probes = []

    async def record_probe(is_busy):
        probes.append(is_busy)

    monkeypatch.setattr("missiond.server.daemon.compile_templates", record_probe)
    return probes


@pytest.fixture
def config(config, busy_probes):
    return config


async def test_a_daemon_is_busy_for_the_length_of_a_stop(busy_probes, client, runtime, project, nursery):
    mission = await (await client.open_workspace(project)).create_mission("Port the parser")
    await mission.play()
    (is_busy,) = busy_probes
    async with client.changes():
        assert not is_busy()
    hung = runtime.faults.hang("interrupt")
    nursery.start_soon(mission.stop)
    await hung.reached()
    assert is_busy()
    nursery.cancel_scope.cancel()


async def test_every_template_is_compiled_but_none_while_the_daemon_is_busy(autojump_clock):
    TEMPLATES.cache.clear()
    with trio.move_on_after(1):
        await compile_templates(is_busy=lambda: True)
    assert not TEMPLATES.cache
    await compile_templates(is_busy=lambda: False)
    assert len(TEMPLATES.cache) == len(TEMPLATES.list_templates())
