"""Terminal output of the demo, and the automatic answer to its question."""

import signal
from contextlib import suppress
from functools import partial

import click
import trio
from rich.console import Console

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api.missions import ControlMission
from missiond_protocol.api.people import Answer
from missiond_protocol.conversation import AnswerValue

from ...common.concurrency import race
from ...demo.environment import Demo, open_demo
from ...runtime.interface import RuntimeCallError
from ..connection import Connection, new_request_id
from ..exits import CliError, ExitCode, is_json_mode
from ..follow.follow_session import follow_mission
from ..follow.follower import Ask, FollowOptions
from ..output import get_console, print_parts, to_heading, to_hint, to_line, to_text
from ..views.questions import render_question
from .dashboard import get_mission_path

_ANSWER_TIMEOUT_S = 12


async def run_demo(*, stay: bool, fast: bool) -> ExitCode:
    """Run the demo. Its environment is cleaned up on every exit path, including signals."""
    screen = get_console(stderr=is_json_mode())
    status = ExitCode.INTERRUPTED

    async def run_mission() -> None:
        nonlocal status
        async with open_demo(pace_s=0 if fast else 1) as demo:
            status = await _follow_demo(demo, screen)
            if stay:
                print_parts(
                    "", to_line(f"The files are in {demo.repository}. Ctrl-C ends the demo."), on=screen
                )
                await trio.sleep_forever()
        print_parts("", to_hint("Now run your own", 'run "OBJECTIVE"'), on=screen)

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        print_parts(
            to_line(
                "This is a demo. The model is scripted: it needs no key, and its costs are made up.", "bold"
            ),
            to_line("OpenCode, its subagents and their edits are real. Starting a private one…", "dim"),
            on=screen,
        )
        try:
            await race(run_mission, lambda: anext(signals))
        except* RuntimeCallError as failures:
            raise CliError(str(failures.exceptions[0])) from None
    return status


async def _follow_demo(demo: Demo, screen: Console) -> ExitCode:
    mission = demo.mission
    # Bypass rich, which would wrap the link and make it unclickable.
    click.echo(f"Dashboard: {demo.daemon.sign_in_link(get_mission_path(mission))}\n", err=is_json_mode())
    play = ControlMission(
        workspace_id=mission.project_id, mission_id=mission.id, action="start", request_id=new_request_id()
    )
    options = FollowOptions(
        signals=(signal.SIGINT,), play=play, auto_answer=partial(_answer_question, screen), show_hints=False
    )
    status = await follow_mission(Connection(demo.data_dir), mission, options)
    if changes := await demo.get_diffstat():
        print_parts(to_heading("What landed in the demo repository"), to_text(changes), on=screen)
    return status


async def _answer_question(
    screen: Console, keyboard: Ask | None, project_id: str, item: AttentionItem
) -> Answer:
    """Wait `_ANSWER_TIMEOUT_S` for the user's answer, then select the first option."""
    if keyboard:
        print_parts(
            "",
            to_line(f"Your turn. After {_ANSWER_TIMEOUT_S} s the demo answers by itself.", "dim"),
            on=screen,
        )
        with trio.move_on_after(_ANSWER_TIMEOUT_S), suppress(EOFError):
            return await keyboard(project_id, item)
    else:
        print_parts(render_question(item), on=screen)
    choices = {field.key: field.options[0] for field in item.fields}
    print_parts(
        to_line(f"The demo answers: {', '.join(choice.label for choice in choices.values())}"), on=screen
    )
    answer: dict[str, AnswerValue] = {key: choice.value for key, choice in choices.items()}
    return Answer(workspace_id=project_id, item_id=item.id, answer=answer, automated=True)
