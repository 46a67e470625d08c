import os
import shutil
from datetime import UTC, datetime

import pytest

from stepward_infra.console.server import Console
from stepward_infra.loopback import LoopbackServer

_FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    """For a module only: while Playwright is open, this thread cannot call `asyncio.run`."""
    from playwright.sync_api import expect, sync_playwright

    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the browser tests need chromium on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=[*_FLAGS.split(), "--disable-sync"])


@pytest.fixture
def site(shared):
    """The address of what `stepward dev` serves, on the module's cloud."""
    with LoopbackServer(0) as server:
        yield server.serve(Console(shared.client(), dev=True, otherwise=shared.http)).url


@pytest.fixture
def page(browser, site):
    """Any error in the browser's console fails the test, unless the test takes it out of `page.errors`."""
    at_noon = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"  # so that no run crosses midnight by chance
    with browser.new_context(base_url=site, viewport={"width": 1280, "height": 800}, timezone_id=at_noon) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        assert page.errors == []
