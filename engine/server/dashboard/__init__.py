"""The dashboard: server-rendered pages on the kernel's public requests, refreshed by JavaScript."""

from .routing import build_routes
from .templating import compile_templates

__all__ = ["build_routes", "compile_templates"]
