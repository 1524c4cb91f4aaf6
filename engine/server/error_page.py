"""A self-contained error page, since a browser that is not signed in cannot load static files."""

from base64 import b64encode
from hashlib import sha256
from html import escape

_STYLE = """
body { max-width: 32rem; margin: 22vh auto 0; padding: 0 24px; font: 16px/1.5 system-ui, sans-serif; }
h1 { font-size: 22px; line-height: 1.3; }
code { padding: 2px 6px; border-radius: 5px; background: #8883; white-space: nowrap; }
"""
# The cookie is not sent outside the secret root, so redirect to the root stored in localStorage.
_RETURN_TO_ROOT = r"""
const root = JSON.parse(localStorage.getItem("missiond:root"));
const page = (location.pathname + location.search).replace(/^\/(ui-\w+|sign-in.*)/, "");
if (root && !location.pathname.startsWith(root)) location.replace(root + page);
"""
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Mission Control</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<h1>{message}</h1>
{hint}
</html>
"""
_SIGN_IN_HINT = f"""<p>Run <code>missiond open</code> in a terminal to sign this browser in.</p>
<script>{_RETURN_TO_ROOT}</script>"""


def render_error_page(message: str, root: str, *, signed_out: bool) -> str:
    hint = _SIGN_IN_HINT if signed_out else f'<p><a href="{root}/">All projects</a></p>'
    return _PAGE.format(style=_STYLE, message=escape(message), hint=hint)


def _hash_csp_source(code: str) -> str:
    return f"'sha256-{b64encode(sha256(code.encode()).digest()).decode()}'"


STYLE_SOURCE = _hash_csp_source(_STYLE)
SCRIPT_SOURCE = _hash_csp_source(_RETURN_TO_ROOT)
