"""What the browser tests do on any page."""

import re

from support.projects import until


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def refusals(page):
    """The statuses of refused requests, which Chromium logs as errors."""
    found = [int(re.search(r"Failed to load resource.* status of (\d+)", error)[1]) for error in page.errors]
    page.errors.clear()
    return found


def hold(page, url):
    """Keep back the requests to `url`. Returns a function that waits for one, and lets it go."""
    held = []
    page.route(url, lambda route: held.append(route))

    def let_go():
        until(lambda: page.wait_for_timeout(10) or held)  # Playwright delivers a route only while it is being called
        held.pop().continue_()

    return let_go
