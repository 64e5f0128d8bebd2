"""Chromium, and the times at which things reach its screen."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from playwright.sync_api import Page, sync_playwright

from tests.browser import chromium
from tests.browser.looking import on_stage
from tests.serving import Server

# A timer set during a frame fires once that frame has been painted.
_WHEN = """
const when = async (condition) => {
  const deadline = performance.now() + 60_000;
  do {
    await new Promise(requestAnimationFrame);
    if (performance.now() > deadline) throw new Error(`This never came true: ${condition}`);
  } while (!condition());
  await new Promise((resume) => setTimeout(resume));
  return performance.now();
};
"""

_OPEN = """
const { scene } = await import("./assets/app/viewer/scene.mjs");
let drawn = false;
stage.osd.addOnceHandler("tile-drawn", () => (drawn = true));
const clicked = performance.now();
document.querySelector(".worklist td a").click();
const times = await Promise.all([
  when(() => drawn),
  when(() => drawn && stage.osd.world.getItemAt(0).getFullyLoaded()),
  when(() => stage.slide && scene.map?.summary.analysed),
]);
const overlay = stage.host.querySelector("canvas.overlay");
const { data } = overlay.getContext("2d").getImageData(0, 0, overlay.width, overlay.height);
if (!data.some(Boolean)) throw new Error("The map has no cell on screen");
return times.map((time) => (time - clicked) / 1000);
"""


@dataclass(frozen=True, slots=True)
class Opened:
    """Seconds from the click."""

    first_tiles: float
    all_tiles: float
    first_cells: float


@contextmanager
def new_page() -> Iterator[Page]:
    """In a browser of its own, with nothing cached."""
    with sync_playwright() as playwright, chromium.launch(playwright) as browser:
        yield browser.new_page(viewport={"width": 1366, "height": 768})


def show_worklist(page: Page, server: Server) -> None:
    page.goto(server.link, wait_until="domcontentloaded")
    page.evaluate(f"async () => {{ {_WHEN} await when(() => document.querySelector('td a')) }}")


def open_first_slide(page: Page) -> Opened:
    return Opened(*on_stage(page, _WHEN + _OPEN))
