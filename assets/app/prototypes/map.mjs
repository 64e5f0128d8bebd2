// The map of patches, with the picture of the one under the cursor.

import { get } from "../api.mjs";
import { fill, h, swatch } from "../dom.mjs";
import { count } from "../format.mjs";
import { go } from "../route.mjs";
import { showDialog } from "./dialog.mjs";
import { linkTo, pictureOf } from "./gallery.mjs";

// Dash serves the copy that comes with plotly.py, and uses this one too once it is loaded.
const PLOTLY = "_dash-component-suites/plotly/package_data/plotly.min.js";
const PEEK_GAP_PX = 16;

function loadPlotly() {
  return new Promise((onload, failed) => {
    if (window.Plotly) return onload();
    const onerror = () => failed(new Error("The map could not be loaded. Close it and try again."));
    document.head.append(h("script", { src: PLOTLY, onload, onerror }));
  });
}

function place(peek, { clientX: x, clientY: y }) {
  const { offsetWidth: width, offsetHeight: height } = peek;
  const left = x + width + PEEK_GAP_PX > innerWidth ? x - width - PEEK_GAP_PX : x + PEEK_GAP_PX;
  const top = Math.max(0, Math.min(y - height / 2, innerHeight - height));
  Object.assign(peek.style, { left: `${left}px`, top: `${top}px` });
}

export async function showMap(model) {
  const [caption, plot] = [h("p.quiet", { role: "status" }, "Drawing the map…"), h("div.plot")];
  const peek = h("div.peek", { hidden: true });
  const dialog = showDialog("map", "Map of patches", caption, plot, peek);
  const loading = Promise.all([get("api/prototypes/map", { model: model.reference }), loadPlotly()]);
  const [found] = await loading.catch((error) => [void fill(caption, h("span.error", {}, error.message))]);
  if (!found || !dialog.open) return;
  const { figure, slides, patches } = found;
  caption.textContent =
    `${count(patches.length)} patches. Prototypes that are alike lie close, and borderline patches lie ` +
    "between two; distances are approximate. Click a patch to open it, drag to zoom, double-click to go back.";
  await Plotly.newPlot(plot, figure);
  dialog.addEventListener("close", () => Plotly.purge(plot));
  plot.on("plotly_hover", ({ points: [point], event }) => {
    const [patch, { name, colour }] = [patches[point.customdata], model.prototypes[point.data.meta]];
    const picture = h("img", { src: pictureOf(slides, patch), alt: "The patch under the cursor" });
    fill(peek, picture, h("div", {}, swatch(colour), name), h("div.quiet", {}, slides[patch[0]].name));
    peek.hidden = false;
    place(peek, event);
  });
  plot.on("plotly_unhover", () => (peek.hidden = true));
  plot.on("plotly_click", ({ points: [point] }) => go(linkTo(model.reference, patches[point.customdata])));
}
