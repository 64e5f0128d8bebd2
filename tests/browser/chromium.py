"""Finds a browser on PATH. As a script, it fails if there is none."""

import shutil
import sys

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")


def on_path():
    return next(filter(None, map(shutil.which, NAMES)), None)


def launch(playwright):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    return playwright.chromium.launch(executable_path=on_path(), args=quiet)


if __name__ == "__main__":
    sys.exit(0 if on_path() else 1)
