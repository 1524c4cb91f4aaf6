"""Markup injection payloads. Their URLs point only to the daemon under test."""

from playwright.sync_api import expect

HOSTILE = (
    "<script>window.hit=1</script>\"'></textarea></title><img class=hit src=/hit onerror=hit=1> "
    "[a](javascript:hit=1) ![b](/hit) {{7*7}}"
)


def assert_inert(page, *selectors):
    """Assert that the payload is text in each of `selectors`, and created no element."""
    for selector in selectors:
        expect(page.locator(selector)).to_contain_text("<script>window.hit")
    injected = page.locator("body script, .hit, main img, [onerror], [href^='javascript'], [href='/hit']")
    assert injected.count() == 0
    assert page.evaluate("window.hit") is None
