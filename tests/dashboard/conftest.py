import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from tests.dashboard.harness import TIMEOUT_MS, launch_chromium, open_harness, open_page

expect.set_options(timeout=TIMEOUT_MS)

LINKS_STAY_UNDER_THE_ROOT = """document.addEventListener("rendered", () => {
    const root = location.pathname.split("/")[1];
    const stray = document.querySelector(`:is([href^="/"], [src^="/"]):not([href*=${root}], [src*=${root}])`);
    if (stray) throw new Error(`The cookie does not reach ${stray.outerHTML}`);
})"""


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an asyncio loop running in this thread."""
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fail the test on a script error or a content security policy violation."""
    faults = []
    with browser.new_context(viewport={"width": 1440, "height": 900}, timezone_id="Europe/Berlin") as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.add_init_script(LINKS_STAY_UNDER_THE_ROOT)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
        )
        yield context.new_page()
    assert not faults


@pytest.fixture
def portal():
    with start_blocking_portal("trio") as started:
        yield started


@pytest.fixture
def harness(portal, tmp_path):
    with open_harness(portal, tmp_path) as opened:
        yield opened


@pytest.fixture
def project(harness):
    return harness.open_project()


@pytest.fixture
def show(harness, page):
    """Open a path, signed in, and wait until the page is live."""
    return lambda path: open_page(page, harness.create_link(path))
