"""The endpoint that receives signed webhook deliveries. Its signature replaces the daemon's token."""

from starlette.requests import Request
from starlette.responses import Response

from missiond_protocol.api.schedules import DeliverWebhook
from missiond_protocol.errors import InvalidInput, NotFound, NotSignedIn

from ..api.handles import Backend
from .error_responses import build_json_response

_HEADER_PREFIXES = ("webhook-", "x-hub-signature-256", "x-github-")


async def receive_delivery(kernel: Backend, http: Request) -> Response:
    headers = {name: value for name, value in http.headers.items() if name.startswith(_HEADER_PREFIXES)}
    try:
        reply = await kernel.perform(
            DeliverWebhook(**http.path_params, headers=headers, body=await http.body())
        )
    except NotFound, InvalidInput, NotSignedIn:
        # One answer for all three, so that a sender without the secret cannot probe for schedules.
        raise NotSignedIn("invalid-signature", "The signature or the address is not valid.") from None
    return build_json_response(reply)
