"""Opens reports in the Chromium found on PATH, with the network blocked."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, ConsoleMessage, Dialog, Page, Request, sync_playwright

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def chromium(executable: str) -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


def _watch(page: Page, address: str) -> list[str]:
    """A list that fills with errors, dialogs and attempted requests."""
    problems = []

    def requested(request: Request) -> None:
        if request.url != address and not request.url.startswith("blob:"):
            problems.append(f"request for {request.url}")

    def logged(message: ConsoleMessage) -> None:
        if message.type in ("error", "warning"):
            problems.append(message.text)

    def interrupted(dialog: Dialog) -> None:
        problems.append(f"a dialog saying {dialog.message}")
        dialog.dismiss()

    page.on("request", requested)
    page.on("console", logged)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", interrupted)
    return problems


@contextlib.contextmanager
def opened(
    browser: Browser, path: Path, width: int = 1400, scripts: bool = True, **options: Any
) -> Iterator[Page]:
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
