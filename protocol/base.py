"""The two base classes of all wire types, and the constrained string types."""

from typing import Annotated, Any, dataclass_transform

from msgspec import Meta, Struct, StructMeta, field


class _KeywordsOnly(StructMeta):
    """Sets `kw_only` on every subclass, since msgspec does not inherit it."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        return super().__new__(cls, name, bases, namespace, kw_only=True, **options)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Record(Struct, metaclass=_KeywordsOnly, frozen=True, rename="camel", gc=False):
    """Data that missiond produces. Immutable, built by keyword, camelCase on the wire.

    It holds plain data and is never part of a cycle, so the garbage collector skips it.
    """


class Input(Record, forbid_unknown_fields=True, omit_defaults=True):
    """Data from a user or a model. An unknown field is rejected, and named in the error."""


def narrow_record[R: Record](source: Record, kind: type[R]) -> R:
    """Build a `kind` from the fields that `source` shares with it."""
    shared = set(kind.__struct_fields__).intersection(source.__struct_fields__)
    return kind(**{name: getattr(source, name) for name in shared})


# Python's `$` also matches before a final line break; the lookahead closes that gap.
END_OF_TEXT = r"$(?!\n)"

Key = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{1,63}" + END_OF_TEXT)]
Name = Annotated[str, Meta(min_length=1, max_length=240)]
Note = Annotated[str, Meta(min_length=1, max_length=2_000)]
Text = Annotated[str, Meta(min_length=1, max_length=20_000, pattern=r"\S")]
OptionalText = Annotated[str, Meta(max_length=20_000)]
RequestId = Annotated[str, Meta(min_length=1, max_length=128)]
Id = Annotated[str, Meta(max_length=100, pattern=r"^[A-Za-z0-9_-]+" + END_OF_TEXT)]
SessionId = Annotated[str, Meta(max_length=240, pattern=r"^[A-Za-z0-9_-][A-Za-z0-9_.-]*" + END_OF_TEXT)]
Directory = Annotated[str, Meta(max_length=4_096, pattern=r"^[^\x00]+$")]
# A shell cannot be started with a NUL in its environment, and the runtime then never answers the model.
Variables = dict[
    Annotated[str, Meta(pattern=r"^[^\x00=]+" + END_OF_TEXT)], Annotated[str, Meta(pattern=r"^[^\x00]*$")]
]
Revision = Annotated[int, Meta(ge=0)]
