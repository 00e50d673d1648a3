"""The system's Chromium, and pages that note every console error and outside request."""

import shutil
from contextlib import contextmanager

# The first is the same engine without a window's furniture, and needs far less CPU time.
NAMES = ("chromium-headless-shell", "chromium", "chromium-browser")
HOW_TO_GET = "Chromium is not on PATH (Debian: apt-get install chromium-headless-shell)"
# Without these, the browser itself calls its maker.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
DESKTOP = {"viewport": {"width": 1360, "height": 900}}
PHONE = {"viewport": {"width": 375, "height": 760}, "is_mobile": True, "has_touch": True}


def chromium_path():
    return next(filter(None, map(shutil.which, NAMES)), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class Watch:
    """What a page asks for, and whatever goes wrong in it. All must stay under `base`."""

    def __init__(self, page, base):
        self.requests, self._errors, self._expected, self._base = [], [], [], base
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self._errors.append(error.stack or str(error)))
        page.on("console", self._on_console)

    def _on_console(self, message):
        if message.type in ("error", "warning"):
            self._errors.append(f"{message.text} ({message.location['url']})")

    def expect(self, text):
        """Chromium logs each failed request, also those that a test provokes."""
        self._expected.append(text)

    def problems(self):
        inside = (f"{self._base}/", "data:")
        return [
            *(e for e in self._errors if not any(text in e for text in self._expected)),
            *(f"outside request: {url}" for url in self.requests if not url.startswith(inside)),
        ]
