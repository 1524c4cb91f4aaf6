"""The base classes of requests. A request type declares its fields, its route and its reply type.

The kernel performs requests. The HTTP server, its OpenAPI document and the client are derived from them.
"""

from typing import ClassVar

from msgspec import field

from ..base import Id, Input


class Request[Reply](Input):
    route: ClassVar[str]
    """The method and the path. A `{name}` is the field with that wire name; the other fields are the JSON
    body, or the query of a GET. A path that does not start with `/api` is relative to
    `/api/workspaces/{workspaceID}`."""

    @property
    def is_repeatable(self) -> bool:
        """Whether the request is idempotent, so that it can be resent after a lost reply."""
        return self.route.startswith("GET") or hasattr(self, "request_id")


class WorkspaceRequest[Reply](Request[Reply]):
    workspace_id: Id = field(name="workspaceID")


class MissionRequest[Reply](WorkspaceRequest[Reply]):
    mission_id: Id = field(name="missionID")
