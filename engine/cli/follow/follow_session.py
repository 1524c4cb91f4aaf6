"""One foreground run: print the title, the progress and the outcome."""

from collections.abc import Iterator
from functools import partial

import trio
from msgspec.structs import asdict
from rich.console import RenderableType

from missiond_protocol.api.missions import MissionView
from missiond_protocol.mission import MissionMap

from ..branch import render_branch_report
from ..ci import CiResult
from ..connection import Connection
from ..exits import ExitCode, is_json_mode
from ..output import get_console, get_time_ms, mark_status, print_parts, print_result
from ..views import mission as views
from ..views.checks import render_checks
from ..views.tree import Tree, build_task_rows
from .async_connection import AsyncConnection
from .display import create_display
from .follower import Ask, Follower, FollowOptions
from .keyboard import open_keyboard


async def follow_mission(connection: Connection, mission: MissionMap, options: FollowOptions) -> ExitCode:
    screen = get_console(stderr=is_json_mode())
    print_parts(views.render_title(mission), on=screen)
    interrupt_effect = "stops it" if options.is_ci else "pauses it" if options.play else "leaves it running"
    display = create_display(screen, f"Ctrl-C {interrupt_effect}.")
    async_connection = AsyncConnection(connection)
    with open_keyboard(screen) as keyboard:
        ask: Ask | None = keyboard.ask if keyboard and not options.is_ci else None
        if options.auto_answer:
            ask = partial(options.auto_answer, ask)
        follower = Follower(async_connection, mission, display, ask, options)
        status = await follower.run()
    if options.is_ci and (view := follower.view):
        is_halted = bool(view.mission.control and view.mission.control.complete)
        print_parts(*_render_outcome(mission, view), *views.render_pending(follower.end_items), on=screen)
        print_result(
            CiResult(
                **asdict(view), reason=follower.end_reason, attention=follower.end_items, halted=is_halted
            )
        )
        return status if is_halted else ExitCode.FAILED
    if view := follower.view:
        parts = list(_render_outcome(mission, view))
        if view.mission.status != "active":
            parts += await trio.to_thread.run_sync(render_branch_report, connection, view.mission)
        parts += views.render_pending(follower.items)
        if steps := list(views.render_next_steps(view) if options.show_hints else ()):
            parts += ["", *steps]
        print_result(view, *parts)
        if is_json_mode():
            print_parts(*views.render_pending(follower.items), *steps, on=screen)
    return status


def _render_outcome(before: MissionMap, view: MissionView) -> Iterator[RenderableType]:
    yield from ("", views.render_state(view, get_time_ms()))
    yield from map(mark_status, views.list_problems(view))
    if view.mission.tasks:
        yield from ("", Tree(build_task_rows(view, get_time_ms())))
    if view.mission.summary is not None:
        yield from views.render_summary(view.mission)
    yield from render_checks(view.mission)
    yield from views.render_last_halt(view, is_new=view.mission.control != before.control)
