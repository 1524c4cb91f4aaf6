"""What a real browser does with the sign-in link and its cookie."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.dashboard.harness import open_page


@pytest.fixture
def neighbour():
    """Another server on the same host, which records the requests that it receives."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.announcements.append(f"{self.path}\n{self.headers}")
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(self.server.html.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.announcements, server.html = [], "<h1>Next door</h1>"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_server_on_another_port_gets_neither_the_cookie_nor_its_path(project, show, page, neighbour):
    address = f"http://127.0.0.1:{neighbour.server_port}/"
    show(project.create(f"See [the preview]({address})").path)
    with page.expect_popup() as opened:
        page.locator("#text-objective").get_by_role("link").click()
    expect(opened.value.get_by_role("heading")).to_have_text("Next door")
    page.evaluate("address => location.assign(address)", address)
    expect(page.get_by_role("heading")).to_have_text("Next door")

    (cookie,) = page.context.cookies()
    announcements = "".join(neighbour.announcements)
    assert cookie["value"] not in announcements
    assert cookie["path"] not in announcements


def test_a_link_works_when_it_is_clicked_on_another_site(harness, page, neighbour):
    neighbour.html = f'<a href="{harness.create_link()}">Sign in</a>'
    page.goto(f"http://localhost:{neighbour.server_port}/")
    page.get_by_role("link").click()
    expect(page.get_by_role("heading")).to_have_text("Welcome to Mission Control")


def test_a_used_link_says_so_unless_the_browser_is_signed_in(harness, page, browser):
    link = harness.create_link()
    open_page(page, link)
    open_page(page, link)

    with browser.new_context() as other:
        other_site = other.new_page()
        other_site.goto(link)
        expect(other_site.get_by_role("heading")).to_have_text(
            "This sign-in link has expired, or has been used."
        )
        expect(other_site.locator("code")).to_have_text("missiond open")
        expect(other_site.locator("h1")).to_have_css("font-size", "22px")


def test_a_bare_address_serves_a_signed_in_browser_until_its_cookie_is_deleted(harness, project, show, page):
    show("/")
    open_page(page, f"{harness.daemon.url}{project.path}/new?when=cron")
    expect(page.get_by_label("Expression")).to_be_visible()

    page.context.clear_cookies()
    page.goto(harness.daemon.url, wait_until="commit")
    page.wait_for_url("**/ui-*/")
    expect(page.get_by_role("heading")).to_have_text("Not signed in.")


def test_what_an_earlier_program_stored_for_this_port_does_no_harm(show, page):
    page.add_init_script("localStorage.theme = 'dark'")
    show("/")
    expect(page.locator("html")).to_have_attribute("data-theme", "")
