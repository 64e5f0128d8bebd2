"""Finds a browser on PATH. As a script, it fails if there is none."""

import shutil
import sys

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
# The same engine without the browser's own toolbars, which cost a second for each new context.
SHELL = "chromium-headless-shell"


def on_path(first=NAMES[0]):
    return next(filter(None, map(shutil.which, (first, *NAMES, SHELL))), None)


def launch(playwright, first=NAMES[0]):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    return playwright.chromium.launch(executable_path=on_path(first), args=quiet)


if __name__ == "__main__":
    sys.exit(0 if on_path() else 1)
