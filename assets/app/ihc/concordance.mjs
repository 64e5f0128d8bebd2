// The panel that relates a section's stain to the model's maps.

import { byId, fill, h, redraw, swatch } from "../dom.mjs";
import { count, percent, signed } from "../format.mjs";
import { showJob } from "../jobs.mjs";
import { change, onScene, scene } from "../viewer/scene.mjs";
import { plot } from "./concordance-plot.mjs";
import { followStain, score, stain, stainName } from "./concordance-stain.mjs";

const TITLES = { attention: "Attention", prediction: "Prediction", nuclei: "Nuclear density" };
const TOO_FEW = "The tissue holds too few independent areas for an interval";

let plotted = null;

const titleOf = (measure) => TITLES[measure] ?? scene.model.prototypes[measure].name;

function row(measure, found, ariaPressed) {
  const { rho, interval, block } = found ?? {};
  const onclick = () => {
    plotted = measure;
    change({});
  };
  const basis = interval ? `From blocks of ${block} × ${block} patches` : TOO_FEW;
  return h(
    "button.row-button",
    { onclick, ariaPressed, title: found ? basis : "Too few patches, or nothing varies" },
    h("span.name", {}, !TITLES[measure] && swatch(scene.model.prototypes[measure].colour), titleOf(measure)),
    h(interval?.[0] * interval?.[1] > 0 ? "b.rho" : "span.rho", {}, found ? signed(rho) : "–"),
    h("span.interval", {}, found && (interval?.map((end) => signed(end)).join(" to ") ?? "too few areas")),
  );
}

function results(adjusted) {
  const { matched, positive, relations } = stain.figures;
  if (!matched) return h("p.quiet", {}, "No patch has tissue at its matched place on this section.");
  const listed = relations.filter(({ measure }) => !adjusted || measure !== "nuclei");
  const shown = (listed.find(({ measure }) => measure === plotted) ?? listed[0]).measure;
  const patches = `${count(matched)} of ${count(stain.share.length)} patches are matched.`;
  const mean = `Mean ${stainName()} share: ${percent(positive)} (OD over ${stain.threshold}).`;
  return [
    h("p.small", {}, `${patches} ${mean}`),
    h(
      "div.headings",
      {},
      h("span.name", {}, "Rank correlation with"),
      h("span.rho", {}, "ρ"),
      h("span.interval", {}, "95% interval"),
    ),
    listed.map((one) => row(one.measure, adjusted ? one.adjusted : one.plain, one.measure === shown)),
    plot(shown, titleOf(shown)),
    h("p.quiet.small", {}, "Positive share of each patch; bars are means."),
  ];
}

export function startConcordance() {
  followStain();
  const host = byId("concordance");
  const onchange = ({ target }) => score({ chromogen: target.value }, true);
  const chromogen = h(
    "select.form-select.form-select-sm",
    { ariaLabel: "Chromogen", title: "Chromogen", onchange },
    h("option", { value: "DAB" }, "DAB"),
    h("option", { value: "red" }, "Red"),
  );
  const adjust = h("input.form-check-input", { type: "checkbox", onchange: () => change({}) });
  const choices = h("div.spread", {}, h("label.toggle", {}, adjust, "Adjust for nuclear density"), chromogen);
  const [heading, job, body] = [h("h2"), h("div"), h("div.figures")];
  const problem = h("p.small.error", { role: "status" });
  fill(host, h("details", { open: true }, h("summary", {}, heading), choices, problem, job, body));
  host.hidden = true;
  onScene(() => {
    const { section, model, slide, map } = scene;
    host.hidden = !section || !model || slide.hidden || !map?.cells;
    if (host.hidden) return;
    heading.textContent = `Concordance with ${section.stain}`;
    problem.textContent = stain.problem;
    choices.hidden = !stain.share;
    chromogen.value = stain.chromogen;
    job.hidden = !stain.job;
    if (stain.job) showJob(job, stain.job);
    body.ariaBusy = stain.stale;
    const waiting = map.summary.complete ? "Comparing…" : "It is measured once this slide is analysed.";
    const quiet = Boolean(stain.job || stain.problem);
    const names = model.prototypes.map(({ name, colour }) => name + colour);
    if (stain.figures && stain.stale) return;
    const chosen = [stain.threshold, stain.chromogen, adjust.checked, plotted];
    redraw(body, [stain.figures, chosen, names, waiting, quiet], () =>
      stain.figures ? results(adjust.checked) : !quiet && h("p.quiet", {}, waiting),
    );
  });
}
