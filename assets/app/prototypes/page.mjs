// The Prototypes page: a card for each prototype of the chosen model.

import { get, send } from "../api.mjs";
import { button, byId, fill, h, openDialog, redraw } from "../dom.mjs";
import { counted } from "../format.mjs";
import { otherEncoder } from "../header.mjs";
import { showStudyJobs } from "../jobs.mjs";
import { page } from "../route.mjs";
import { canAnalyse, canEdit, isOwner, onStudy, refresh, study } from "../study.mjs";
import { createCard } from "./card.mjs";
import { closeDialogs } from "./dialog.mjs";
import { showExport } from "./exporting.mjs";
import { showMap } from "./map.mjs";

const RETRY_MS = 3000;
const UNUSABLE =
  "The descriptions in this model's folder are not used: they are damaged, of other prototypes, " +
  "or from a newer Morphoscope.";

const [heading, jobs, advice, grid] = [h("div.heading"), h("div"), h("div"), h("div.prototype-grid")];
/** Cards by prototype set and person. They outlive a change of model, and so does unsaved text. */
const decks = new Map();
let view = null;

function keyOfView() {
  const { model, status } = study;
  return model && [model.reference, model.id, status.me.name, status.me.blind].join();
}

/** Runs `load` once for each `key`, one at a time, and again after a failure. */
async function keepLoaded(part, key, load) {
  if (part.busy || part.key === key || Date.now() < part.notBefore) return;
  part.busy = true;
  try {
    await load();
    Object.assign(part, { key, error: null });
  } catch (error) {
    Object.assign(part, { error: error.message, notBefore: Date.now() + RETRY_MS });
  }
  part.busy = false;
  draw();
}

async function loadTexts(own) {
  const { model } = own;
  const { prototypes, unusable } = await get("api/prototypes", { model: model.reference });
  if (own !== view) return;
  const key = `${model.prototype_set} ${study.status.me.name}`;
  const create = ({ written }, index) => createCard(model, index, written);
  if (!decks.has(key)) decks.set(key, prototypes.map(create));
  Object.assign(own, { cards: decks.get(key), unusable });
  own.cards.forEach((card, index) => card.show(prototypes[index], model.training));
  if (grid.firstChild !== own.cards[0].element)
    fill(
      grid,
      own.cards.map((card) => card.element),
    );
}

async function loadPatches(own) {
  const found = await get("api/prototypes/patches", { model: own.model.reference });
  const nothing = found.patients ? "Not seen in the slides sampled so far." : "No patches to show yet.";
  Object.assign(own, { found, lacking: found.prototypes.some((one) => !one.typical.length) });
  own.patches.notBefore = Date.now() + RETRY_MS;
  if (own !== view) return;
  const common = { slides: found.slides, query: { model: own.model.reference }, nothing };
  own.cards.forEach((card, index) => card.showPatches({ ...common, patches: found.prototypes[index] }));
}

function nextStep() {
  const open = (label, dialog) => button(label, () => openDialog(dialog), "primary");
  if (study.status.models.length) return ["Choose a model at the top of the page to see its own."];
  if (!isOwner()) return ["They appear here once the study's owner has found them."];
  if (!study.slides.length) return ["Add slides first.", open("Add slides", "add")];
  if (study.slides.some((slide) => slide.version)) {
    return ["Finding them needs no labels.", open("Find patterns", "discover")];
  }
  const link = h("a.button.primary", { href: "models" }, "Go to Models");
  return ["Train a model on the imported features to find them.", link];
}

function noModel() {
  const [text, action] = nextStep();
  const about = "Prototypes are the tissue patterns that recur in a study's slides. ";
  return h("div.empty", {}, h("h2", {}, "No prototypes yet"), h("p", {}, about, text), action);
}

/** Why there are no patches, and what to do about it. */
function whyNoPatches() {
  const { model, slides, status } = study;
  const add = (label) => isOwner() && button(label, () => openDialog("add"));
  const pictured = slides.filter((slide) => slide.version);
  const worklist = h("a.button", { href: "./" }, "See the slides");
  if (status.me.blind && model.training) {
    return ["In blind mode, patches come only from slides that you have read.", worklist];
  }
  if (!slides.length) return ["This study has no slides to take patches from.", add("Add slides")];
  if (!pictured.length) {
    const remedy = "Add the slide files, under the same names, to see patches.";
    return [`These slides have features but no images. ${remedy}`, add("Add slide files")];
  }
  if (!pictured.some((slide) => canAnalyse(slide, model))) {
    const needs = model.imported
      ? `imported ${model.encoder} features`
      : "H&E slides with a known pixel size";
    return [`This model needs ${needs}, and no slide with an image qualifies.`, worklist];
  }
  if (status.slides_waiting) return ["Slides are being analysed. Their patches appear here as they finish."];
  const analyse = () => send("api/preparation", { model: model.reference }).then(() => refresh());
  const why = model.imported ? " Imported features need patch positions to have pictures." : "";
  const action = canEdit() && button("Analyse the slides", analyse, "primary");
  return [`No slide has given patches for this model yet.${why}`, action];
}

async function afterSaving(open) {
  await Promise.all(view.cards.map((card) => card.editor.flush()));
  await refresh();
  open(study.model);
}

function exportDialog(model) {
  const hasExamples = view.found.prototypes.some((one) => one.examples);
  showExport(model, hasExamples, () => Object.assign(view.patches, { key: null, notBefore: 0 }));
}

function headingParts() {
  const { prototypes } = study.model;
  const patients = view.found?.patients;
  const facts = [
    `${prototypes.filter((one) => one.description.trim()).length} described`,
    patients && `patches from ${counted(patients, "patient")}`,
    patients && "click a patch to see it on its slide",
    !canEdit() && `read-only${study.status.presenting ? "" : ": the owner can make you an editor"}`,
  ];
  const action = (label, open, ready) =>
    Object.assign(
      button(label, () => afterSaving(open)),
      { disabled: !ready },
    );
  const larger = button("Larger patches", () => (larger.ariaPressed = grid.classList.toggle("large")));
  return [
    h("h1", {}, counted(prototypes.length, "prototype")),
    h("span.quiet", {}, facts.filter(Boolean).join(" · ")),
    Object.assign(larger, { ariaPressed: grid.classList.contains("large") }),
    action("Map of patches", showMap, patients),
    action("Export", exportDialog, view.found),
  ];
}

function draw() {
  if (!study.status || page() !== "prototypes") return;
  const { model, status, slides } = study;
  if (keyOfView() !== (view?.key ?? null)) {
    if (model?.prototype_set !== view?.model.prototype_set) fill(grid);
    view = model && { key: keyOfView(), model, texts: {}, patches: {} };
  }
  showStudyJobs(jobs, model ? [] : status.jobs, otherEncoder);
  if (!model) {
    redraw(heading, null, () => null);
    const state = [status.jobs.length, status.models.length, slides.length, isOwner()];
    return redraw(advice, state, () => !status.jobs.length && noModel());
  }
  const own = view;
  keepLoaded(own.texts, JSON.stringify([status.changes, model.prototypes]), () => loadTexts(own));
  // Full galleries stay as they are while somebody looks at them.
  const news = own.found?.patients ? `${status.slides_waiting} waiting` : status.changes;
  const wanted = own.lacking === false ? (own.patches.key ?? news) : news;
  if (own.cards) keepLoaded(own.patches, wanted, () => loadPatches(own));
  const described = model.prototypes.map((one) => !one.description.trim());
  redraw(heading, [own.key, described, own.found?.patients, canEdit()], headingParts);
  const [why, action] = own.found?.patients === 0 ? whyNoPatches() : [];
  const error = !study.trouble && (own.texts.error ?? own.patches.error);
  redraw(advice, [why, error, own.unusable, canEdit()], () => [
    error && h("p.error", {}, error),
    own.unusable && h("p.note", {}, UNUSABLE),
    why && h("p.note", {}, why, " ", action),
  ]);
}

/** A failure on a card that is out of sight must not pass unnoticed. */
function warnOfUnsaved() {
  const failed = [...decks.values()].flat().some((card) => card.editor.failed);
  byId("to-prototypes").classList.toggle("unsaved", failed);
}

export function show() {
  if (view) Object.assign(view.patches, { key: null, notBefore: 0 });
  draw();
}

export const hide = closeDialogs;

export function start() {
  fill(byId("prototype-cards"), heading, jobs, advice, grid);
  onStudy(draw);
  onStudy(warnOfUnsaved);
}
