"""Webhook signatures: GitHub's scheme, and Standard Webhooks."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Mapping

STANDARD_SECRET_PREFIX = "whsec_"
MAX_CLOCK_SKEW_S = 300


def generate_secret() -> str:
    return STANDARD_SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def decode_standard_secret(secret: str) -> bytes:
    """Return the key of a `whsec_` secret. Raise `ValueError` if it is not valid base64."""
    return base64.b64decode(secret.removeprefix(STANDARD_SECRET_PREFIX), validate=True)


def sign_body(secret: str, body: bytes) -> str:
    """Return the signature in the format of GitHub's `X-Hub-Signature-256` header."""
    return "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()


def build_standard_headers(secret: str, message_id: str, timestamp: str, body: bytes) -> dict[str, str]:
    digest = hmac.digest(
        decode_standard_secret(secret), f"{message_id}.{timestamp}.".encode() + body, "sha256"
    )
    signature = "v1," + base64.b64encode(digest).decode()
    return {"webhook-id": message_id, "webhook-timestamp": timestamp, "webhook-signature": signature}


def verify_delivery(secret: str, headers: Mapping[str, str], body: bytes, now_s: float) -> str | None:
    """Return the delivery's id if its signature is valid in either scheme. `headers` has lowercase names."""
    if signatures := headers.get("webhook-signature"):
        message_id, timestamp = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
        is_recent = (
            timestamp.isdecimal() and len(timestamp) < 16 and abs(now_s - int(timestamp)) <= MAX_CLOCK_SKEW_S
        )
        expected = build_standard_headers(secret, message_id, timestamp, body)["webhook-signature"].encode()
        is_valid = any(hmac.compare_digest(signature.encode(), expected) for signature in signatures.split())
        return message_id if message_id and is_recent and is_valid else None
    if hmac.compare_digest(headers.get("x-hub-signature-256", "").encode(), sign_body(secret, body).encode()):
        return headers.get("x-github-delivery") or hashlib.sha256(body).hexdigest()
    return None
