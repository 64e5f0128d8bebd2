"""What is on the screen."""

import io

import numpy as np
from PIL import Image

STAGE = "(await import('./assets/app/viewer/page.mjs')).stage"


def on_stage(page, script, argument=None):
    return page.evaluate(f"async (given) => {{ const stage = {STAGE}; {script} }}", argument)


def settle(page):
    """Waits until the view is still and every tile in it is drawn."""
    on_stage(
        page,
        """const frame = () => new Promise(requestAnimationFrame);
        const deadline = Date.now() + 60000;
        for (let still = 0; still < 4; ) {
          if (Date.now() > deadline) throw new Error("The view never settled");
          await frame();
          const done = stage.slide && stage.osd.world.getItemAt(0)?.getFullyLoaded();
          still = done && !stage.osd.isAnimating() ? still + 1 : 0;
        }""",
    )


def set_view(page, **view):
    on_stage(page, "stage.setView(given, true)", view)
    settle(page)


def stage_pixels(page):
    shot = page.locator("#stage").screenshot(style=".floating { visibility: hidden }")
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int)


def legend_colours(page):
    styles = page.locator("#legend .prototype .swatch").evaluate_all(
        "swatches => swatches.map(swatch => getComputedStyle(swatch).backgroundColor)"
    )
    return np.array([style[4:-1].split(",") for style in styles], int)
