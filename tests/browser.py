"""Opens reports in headless Chromium."""

import contextlib
import shutil

import pytest

_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


@contextlib.contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH. Debian's package is `chromium`.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@contextlib.contextmanager
def opened(browser, path):
    """The page, which must raise no error, open no dialog and ask for no other file."""
    faults = []
    with contextlib.closing(browser.new_page()) as page:
        page.on("pageerror", faults.append)
        page.on("console", faults.append)  # A breach of the content security policy is logged there.
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request))
        page.goto(path.as_uri())
        yield page
    assert not faults
