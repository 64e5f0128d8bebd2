// The legend: each prototype's share, and the evidence that sums to the call.

import { button, byId, h, redraw, swatch } from "../dom.mjs";
import { count, counted, percent, signed } from "../format.mjs";
import { change, onScene, scene } from "./scene.mjs";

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

const evidenceCell = () => h("span.evidence", {}, h("span.axis", {}, h("span")), h("span"));

const sumRow = (name, title) => h("div.sum", { title }, h("span.name", {}, name), evidenceCell());

function prototypeRows() {
  const { model, isolated } = scene;
  const rows = model.prototypes.map(({ name, colour }, index) => {
    const onclick = () => {
      const alone = isolated === index ? null : index;
      change({ isolated: alone, selected: index, layer: "prototypes", hidden: false });
    };
    return h(
      "button.row-button.prototype",
      { onclick, ariaPressed: isolated === index, title: `Show ${name} alone` },
      swatch(colour),
      h("span.name", {}, name),
      h("span.share-bar", {}, h("span", { style: { background: colour } })),
      h("span.share"),
      evidenceCell(),
    );
  });
  const showAll = button("Show all", () => change({ isolated: null }), "link");
  // Hidden and not left out, since a redraw gives the focus back by counting buttons.
  showAll.hidden = isolated == null;
  return [
    h("div.spread", {}, h("h2", {}, "Prototypes"), showAll, h("h2.columns")),
    h(`div${isolated == null ? "" : ".isolating"}`, {}, rows),
    sumRow("Baseline", "The log-odds before any evidence from this slide"),
    sumRow(
      "Total log-odds",
      "Baseline plus every prototype's evidence; the probability is 1 / (1 + exp(−total))",
    ),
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
    ? `${counted(summary.patches, "patch", "patches")}${microns ? ` of ${microns} µm` : ""}, read by ${encoder}.`
    : `Provisional: from ${count(summary.sampled)} of ${count(summary.patches)} patches, evenly spread.`;
}

function showEvidence(host) {
  const { call } = scene.map.summary;
  host.classList.toggle("explained", Boolean(call));
  host.querySelector(".columns").textContent = call ? "Share · evidence" : "Share of tissue";
  if (!call) return;
  const sums = [...call.evidence, call.baseline, call.logit];
  const largest = Math.max(0.25, ...sums.map(Math.abs));
  host.querySelectorAll(".evidence").forEach((cell, row) => {
    const [value, [bar, text]] = [sums[row], cell.children];
    bar.firstChild.className = value < 0 ? "against" : "for";
    Object.assign(bar.firstChild.style, {
      left: `${50 + (50 * Math.min(0, value)) / largest}%`,
      width: `${(50 * Math.abs(value)) / largest}%`,
    });
    text.textContent = signed(value);
  });
}

export function startLegend() {
  const host = byId("legend");
  onScene(() => {
    if (scene.layer === "tissue" && scene.slide?.version) redraw(host, [!scene.tissue], tissueLegend);
    else if (!scene.map) redraw(host, null, () => null);
    else {
      redraw(host, [scene.model.id, scene.model.prototypes, scene.isolated], prototypeRows);
      showShares(host);
      showEvidence(host);
    }
  });
}
