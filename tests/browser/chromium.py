"""A page in Chromium that records its errors, and refuses and records outside requests."""

import os
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_OUTSIDE = re.compile(r"^(?!http://127\.0\.0\.1:|file:|blob:|data:)")
_LATE = "[anywidget] Failed to initialize model."  # Widgets recover: see start.js.
_QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def executable():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        give_up = pytest.fail if os.environ.get("GRAPHLAB_REQUIRE_BROWSER") else pytest.skip
        give_up("Chromium is not on the PATH")
    return found


@contextmanager
def watched_page(height=1400, **options):
    """Yield a page 1280 pixels wide, and the list of what went wrong on it."""
    faults = []

    def refuse(route):
        faults.append(f"outside request: {route.request.url}")
        route.abort()

    def record(error):
        if error.message != _LATE:
            faults.append(f"page error: {error.stack or error}")

    def answer(dialog):
        if dialog.type == "beforeunload":
            dialog.accept()
        else:
            faults.append(dialog.message)
            dialog.dismiss()

    expect.set_options(timeout=60_000)
    path = executable()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": height}, **options)
        page.set_default_timeout(60_000)
        page.route(_OUTSIDE, refuse)
        page.on("pageerror", record)
        page.on("dialog", answer)
        yield page, faults
        browser.close()
