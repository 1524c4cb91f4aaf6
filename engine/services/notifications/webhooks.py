"""Posts announcements to the user's webhooks. They are signed, and retried for 24 hours."""

import html
import ipaddress
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from ssl import SSLContext
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx
import msgspec
import trio

from missiond_protocol.feed import Announcement

from ...common.concurrency import retry
from ...common.settings import Webhook
from ...common.signatures import STANDARD_SECRET_PREFIX, build_standard_headers, sign_body

_log = logging.getLogger(__name__)

_ATTEMPT_TIMEOUT_S = 10
_MAX_RETRY_DELAY_S = 600
_MAX_AGE_MS = 24 * 3_600_000
_MAX_CONCURRENCY_PER_WEBHOOK = 4
_MAX_TEXT_BYTES = 4_000
"""ntfy turns a body of 4,096 bytes or more into an attachment."""


class _DeliveryError(Exception):
    pass


def select_proxy(url: httpx.URL) -> str | None:
    """Select a proxy from the environment's proxy variables. A loopback host is always reached directly."""
    is_loopback = url.host == "localhost"
    with suppress(ValueError):
        is_loopback = ipaddress.ip_address(url.host).is_loopback
    proxies = getproxies_environment()
    if is_loopback or proxy_bypass_environment(url.netloc.decode(), proxies):
        return None
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class Webhooks:
    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._semaphores: defaultdict[str, trio.Semaphore] = defaultdict(
            lambda: trio.Semaphore(_MAX_CONCURRENCY_PER_WEBHOOK)
        )

    async def deliver(self, webhook: Webhook, announcement: Announcement) -> None:
        attempt = partial(self._attempt, webhook, announcement)
        await retry(attempt, (_DeliveryError,), initial_delay_s=1, max_delay_s=_MAX_RETRY_DELAY_S)

    @cached_property
    def _tls(self) -> SSLContext:
        return httpx.create_ssl_context()

    async def _attempt(self, webhook: Webhook, announcement: Announcement) -> None:
        # Only the host is ever logged: the rest of a webhook's URL is often its secret.
        host = urlsplit(webhook.url).hostname
        if self._clock() - announcement.at > _MAX_AGE_MS:
            _log.error(
                "Webhook delivery abandoned after 24 h of retries: host=%s announcement_id=%s",
                host,
                announcement.id,
            )
            return
        outcome = f"no answer within {_ATTEMPT_TIMEOUT_S} s"
        async with self._semaphores[webhook.url]:
            with trio.move_on_after(_ATTEMPT_TIMEOUT_S):
                try:
                    status = await self._post(webhook, announcement)
                except (
                    httpx.HTTPError,
                    httpx.InvalidURL,
                    ValueError,
                ) as error:  # The last two errors mean an invalid proxy URL.
                    outcome = type(error).__name__
                else:
                    if httpx.codes.is_success(status):
                        return
                    outcome = f"status {status}"
        _log.warning(
            "Webhook delivery failed: host=%s announcement_id=%s result=%s", host, announcement.id, outcome
        )
        raise _DeliveryError

    async def _post(self, webhook: Webhook, announcement: Announcement) -> int:
        text = announcement.text.encode()[:_MAX_TEXT_BYTES].decode(errors="ignore")
        if webhook.format == "text":
            body, content_type = text.encode(), "text/plain; charset=utf-8"
        else:
            # Slack reads `<…>` as a link or a mention, and this text may be a model's.
            text = html.escape(text, quote=False)
            body, content_type = (
                msgspec.json.encode(msgspec.structs.replace(announcement, text=text)),
                "application/json",
            )
        headers = {"content-type": content_type, "missiond-id": announcement.id}
        if webhook.secret:
            headers["missiond-signature"] = sign_body(webhook.secret, body)
            if webhook.secret.startswith(STANDARD_SECRET_PREFIX):
                timestamp = str(self._clock() // 1_000)
                with suppress(ValueError):  # Without valid base64 it is an ordinary secret.
                    headers |= build_standard_headers(webhook.secret, announcement.id, timestamp, body)
        url = httpx.URL(webhook.url)
        request = httpx.Request("POST", url.copy_with(userinfo=b""), headers=headers, content=body)
        if url.userinfo:
            request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
        # Each request has its own transport, because a cancelled request can leak a pool slot. It logs no URL.
        async with httpx.AsyncHTTPTransport(verify=self._tls, proxy=select_proxy(url)) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
            return response.status_code
