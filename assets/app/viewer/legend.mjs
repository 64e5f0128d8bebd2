// The legend with each prototype's share, and example patches that lead to their place.

import { patchUrl } from "../api.mjs";
import { button, byId, h, redraw, swatch } from "../dom.mjs";
import { count, counted, percent } from "../format.mjs";
import { change, onScene, scene } from "./scene.mjs";

const EXAMPLES = 9;
const FLY_TO_PATCH_PX = 260;
// Fewer than this say little about the whole slide.
const MIN_SAMPLE = 24;

function tissueLegend() {
  const row = (colour, text) => h("div.key", {}, swatch(colour), text);
  return [
    h("h2", {}, "Tissue"),
    row("#009e73", "Tissue, which is analysed"),
    row("#d55e00", "Pen or ink, which is left out"),
    !scene.tissue && scene.slide.mpp && h("p.quiet", {}, "Finding the tissue…"),
  ];
}

function prototypeRows() {
  const { model, isolated } = scene;
  const rows = model.prototypes.map(({ name, colour }, index) => {
    const onclick = () => {
      const alone = isolated === index ? null : index;
      change({ isolated: alone, selected: index, layer: "prototypes", hidden: false });
    };
    return h(
      "button.row-button.prototype",
      { onclick, ariaPressed: isolated === index, title: "Show this prototype alone" },
      swatch(colour),
      h("span.name", {}, name),
      h("span.share-bar", {}, h("span", { style: { background: colour } })),
      h("span.share"),
    );
  });
  const showAll = isolated != null && button("Show all", () => change({ isolated: null }), "link");
  return [
    h("div.spread", {}, h("h2", {}, "Prototypes"), showAll || h("h2", {}, "Share of tissue")),
    h(`div${isolated == null ? "" : ".isolating"}`, {}, rows),
    h("p.quiet.basis"),
  ];
}

/** Changes the numbers in place, since they move while somebody may be clicking a row. */
function showShares(host) {
  const { summary } = scene.map;
  const known = summary.complete || summary.sampled >= MIN_SAMPLE;
  const largest = Math.max(...summary.shares);
  host.querySelectorAll(".prototype").forEach((row, index) => {
    const share = summary.shares[index];
    row.querySelector(".share").textContent = known ? percent(share) : "…";
    row.querySelector(".share-bar span").style.width = `${known ? (100 * share) / largest : 0}%`;
  });
  const { patch_um: microns, encoder } = scene.model;
  host.querySelector(".basis").textContent = summary.complete
    ? `${counted(summary.patches, "patch", "patches")} of ${microns} µm, read by ${encoder}.`
    : `Provisional: from ${count(summary.sampled)} of ${count(summary.patches)} patches, evenly spread.`;
}

/** The patches closest to the prototype, avoiding neighbours of those already taken. */
function typicalPatches(index) {
  const { prototype, distance, cells } = scene.map;
  const members = [];
  prototype.forEach((value, patch) => value === index && members.push(patch));
  members.sort((a, b) => distance[a] - distance[b]);
  const taken = [];
  const near = (a, b) => Math.hypot(a.x - b.x, a.y - b.y) < 2 * cells.side;
  const closest = members.slice(0, Math.max(EXAMPLES, Math.min(200, members.length / 2)));
  for (const patch of closest) {
    if (!taken.some((other) => near(cells.corner(patch), cells.corner(other)))) taken.push(patch);
    if (taken.length === EXAMPLES) break;
  }
  return [...new Set([...taken, ...closest])].slice(0, EXAMPLES).map((patch) => cells.corner(patch));
}

export function flyTo(stage, corner) {
  const { side } = scene.map.cells;
  stage.setView({ x: corner.x + side / 2, y: corner.y + side / 2, scale: FLY_TO_PATCH_PX / side });
  change({ marked: corner });
}

function drawExamples(stage) {
  const { slide, model, map } = scene;
  if (!map) return redraw(byId("examples"), null, () => null);
  const { shares, analysed, complete } = map.summary;
  const index = scene.selected ?? shares.indexOf(Math.max(...shares));
  // While the map grows, the examples change only each time it has doubled.
  const age = complete || Math.floor(Math.log2(analysed));
  redraw(byId("examples"), [slide.id, slide.key, model, index, age], () => {
    const pictures = typicalPatches(index).map((corner) => {
      const src = patchUrl(slide, corner.x, corner.y, map.cells.side);
      const picture = h("img", { src, alt: `Go to the patch at ${corner.x}, ${corner.y}` });
      return h("button", { onclick: () => flyTo(stage, corner), title: "Go to this patch" }, picture);
    });
    const { name, colour } = model.prototypes[index];
    const none = h("p.quiet", {}, complete ? "None on this slide." : "None found so far.");
    const heading = h("h2", {}, swatch(colour), `${name} on this slide`);
    return [heading, pictures.length ? h("div.gallery", {}, pictures) : none];
  });
}

export function startLegend(stage) {
  const host = byId("legend");
  onScene(() => {
    if (scene.layer === "tissue" && scene.slide) redraw(host, [!scene.tissue], tissueLegend);
    else if (!scene.map) redraw(host, null, () => null);
    else {
      redraw(host, [scene.model, scene.isolated], prototypeRows);
      showShares(host);
    }
    byId("examples").hidden = scene.layer === "tissue";
    drawExamples(stage);
  });
  stage.addEventListener("pick", ({ detail: point }) => {
    const patch = scene.map?.cells.patchAt(point) ?? -1;
    const index = scene.map?.prototype[patch];
    change(index >= 0 ? { selected: index, marked: scene.map.cells.corner(patch) } : { marked: null });
  });
}
