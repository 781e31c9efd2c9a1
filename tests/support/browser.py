"""Opens reports in the Chromium found on PATH, with the network blocked."""

import contextlib

from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def chromium(executable):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


def _watch(page, address):
    """A list that fills with errors, dialogs and attempted requests."""
    problems = []

    def requested(request):
        if request.url != address and not request.url.startswith("blob:"):
            problems.append(f"request for {request.url}")

    def logged(message):
        if message.type in ("error", "warning"):
            problems.append(message.text)

    page.on("request", requested)
    page.on("console", logged)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append("a dialog"), dialog.dismiss()))
    return problems


@contextlib.contextmanager
def opened(browser, path, width=1400, scripts=True, **options):
    """The report at `path`, once it is ready for use. Any problem fails the block."""
    context = browser.new_context(
        viewport={"width": width, "height": 900},
        java_script_enabled=scripts,
        offline=True,
        **options,
    )
    try:
        page, address = context.new_page(), path.resolve().as_uri()
        problems = _watch(page, address)
        page.goto(address)
        assert not problems, problems
        if scripts:
            page.wait_for_selector("html[data-ready]", state="attached")
        yield page
        assert not problems, problems
    finally:
        context.close()
