"""The adapter for OpenCode V2. Only this package knows its wire format."""

from .runtime import OpenCode

__all__ = ["OpenCode"]
