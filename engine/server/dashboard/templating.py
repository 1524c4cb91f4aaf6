"""The Jinja environment, and the binding of forms to JSON API routes."""

from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import msgspec
import trio
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from missiond_protocol.api.routes import list_routes
from missiond_protocol.errors import MissionError
from missiond_protocol.plan_file import format_tasks
from missiond_protocol.spec import ReusableSpec, extract_spec

from ...display import checks, display_text, plans
from ...display.schedules import format_rule
from . import prose

_ROUTES = {route.request_type.__name__: route for route in list_routes()}
_COMPILE_INTERVAL_S = 0.01


def _build_request_attributes(request_name: str, **fixed: Any) -> Markup:
    """Return the attributes that make an element send `request_name`. `fixed` uses wire names."""
    route = _ROUTES[request_name]
    path = route.path.format_map({name: quote(fixed.pop(name), safe="") for name in route.path_fields})
    attributes = Markup('data-method="{}" data-url="{}" data-body="{}"').format(
        route.method, path, _encode_json(fixed)
    )
    return attributes + (" data-identified" if "request_id" in route.request_type.__struct_fields__ else "")


def _encode_json(value: object, indent: int = -1) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(
    display_text=display_text,
    check_text=checks,
    plan_text=plans,
    format_tasks=format_tasks,
    request_attributes=_build_request_attributes,
)
TEMPLATES.filters.update(
    json=_encode_json,
    pages=prose.render_pages,
    excerpt=prose.get_excerpt,
    basename=lambda path: PurePath(path).name or path,
)
TEMPLATES.globals.update(
    format_rule=format_rule, extract_spec=extract_spec, spec_fields=ReusableSpec.__struct_encode_fields__
)
TEMPLATES.tests.update(mission_error=lambda value: isinstance(value, MissionError))


async def compile_templates(is_busy: Callable[[], bool]) -> None:
    """Precompile the templates, each while the server is idle, since compiling holds the GIL."""
    remaining = TEMPLATES.list_templates(["html"])
    while remaining:
        await trio.sleep(_COMPILE_INTERVAL_S)
        if not is_busy():
            await trio.to_thread.run_sync(TEMPLATES.get_template, remaining.pop(), abandon_on_cancel=True)
