"""The base class of actor messages."""

from typing import dataclass_transform

from msgspec import Struct


@dataclass_transform(frozen_default=True)
class Message[Reply](Struct, frozen=True):
    """An immutable message to an actor. `Reply` is the type that `Actor.ask` returns for it."""
