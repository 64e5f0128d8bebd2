// The Viewer page: opens the slide that the address names, and ties its parts together.

import { startAnnotations } from "../annotations/start.mjs";
import { address, get } from "../api.mjs";
import { byId, fill, h } from "../dom.mjs";
import { startConcordance } from "../ihc/concordance.mjs";
import { startSections } from "../ihc/start.mjs";
import { go, page, query } from "../route.mjs";
import { chooseModel, onStudy, study } from "../study.mjs";
import { orderedSlides, visited } from "../worklist/order.mjs";
import { follow, stopFollowing, wantTissue } from "./analysis.mjs";
import { startCall } from "./call.mjs";
import { startColourBar } from "./colour-bar.mjs";
import { startControls } from "./controls.mjs";
import { startExamples } from "./examples.mjs";
import { startFine, stopFine } from "./fine.mjs";
import { startInstruments } from "./instruments.mjs";
import { startKeys } from "./keys.mjs";
import { paintLayer, paintMark } from "./layers.mjs";
import { startLegend } from "./legend.mjs";
import { linkedSettings, linkedView, writeLink } from "./link.mjs";
import { startReview } from "./review.mjs";
import { startSaving } from "./saving.mjs";
import { change, onScene, scene } from "./scene.mjs";
import { startSimilar } from "./similar.mjs";
import { Stage } from "./stage.mjs";
import { startStatePanel } from "./state-panel.mjs";
import { startViews } from "./views.mjs";
import { startWide } from "./wide.mjs";

const LINK_AFTER_MS = 150;
const TISSUE_AFTER_MS = 1200;

export let stage;
let opened = null;
let listedVersion;
let lastLink = null;
let turn = 0;

function explain(title, text, { panels = false } = {}) {
  byId("page-viewer").classList.toggle("vacant", Boolean(title) && !panels);
  byId("page-viewer").classList.toggle("imageless", panels);
  byId("stage-message").hidden = !title;
  const link = h("a.button.primary", { href: "./" }, "Go to the slides");
  fill(byId("stage-message"), h("div.empty", {}, h("h2", {}, title), h("p", {}, text), link));
}

/** The worklist has the newest details; the slide's own record has its pyramid. */
function followOpened() {
  if (!opened || !study.status) return;
  const listed = study.slides.find((slide) => slide.id === opened.id);
  // Its file was replaced or changed, or it was removed, while it was on screen.
  const before = listedVersion;
  listedVersion = listed?.version;
  if (before && before !== listedVersion) return show();
  follow(stage, { ...opened, ...listed }, study.model);
}

function showSomeSlide() {
  const first = orderedSlides()[0] ?? study.slides?.[0];
  if (lastLink || first) go(lastLink ?? address("viewer", { slide: first.id }), { replace: true });
  else if (study.status?.synthetic) explain("Preparing the demo", "Drawing the first synthetic slide…");
  else if (study.status) explain("No slides yet", "Add a folder of slides to begin.");
}

export async function show() {
  const mine = ++turn;
  opened = listedVersion = null;
  if (!query().slide) return showSomeSlide();
  visited.add(query().slide);
  try {
    const slide = await get(`api/slides/${encodeURIComponent(query().slide)}`);
    if (mine !== turn) return;
    const view = linkedView();
    if (query().model && query().model !== study.model?.reference) await chooseModel(query().model);
    if (mine !== turn) return;
    explain(null);
    stage.close();
    change(linkedSettings());
    opened = slide;
    followOpened();
    document.title = `${slide.name} · Morphoscope`;
    if (!slide.version) {
      const text =
        "This slide is known only by its imported features, so it can be scored but has no map. Add its slide file, under the same name, to see it.";
      return explain("No image", text, { panels: true });
    }
    await stage.open(slide, { view, icc: scene.icc });
    setTimeout(() => mine === turn && wantTissue(), TISSUE_AFTER_MS);
  } catch (error) {
    if (mine !== turn) return;
    hide();
    lastLink = null;
    explain("This slide cannot be opened", error.message);
  }
}

export function hide() {
  visited.clear();
  turn++;
  opened = null;
  stopFollowing();
  stopFine();
  stage.close();
}

export function start() {
  stage = new Stage(byId("stage"));
  stage.painters.push(paintLayer, paintMark);
  startInstruments(stage);
  startWide(stage);
  startControls(startKeys(stage));
  startStatePanel();
  startCall();
  startLegend();
  startExamples(stage);
  startColourBar();
  startFine(stage);
  startAnnotations(stage);
  startSaving(stage);
  startReview();
  startSimilar();
  startViews(stage);
  startSections(stage);
  startConcordance();

  let timer;
  const noteLink = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      writeLink(stage);
      // Without the model, which may have been changed on another page by the time it is used.
      if (stage.slide) lastLink = address("viewer", { ...query(), model: null });
    }, LINK_AFTER_MS);
  };
  stage.addEventListener("rest", noteLink);
  stage.addEventListener("unreadable", ({ detail }) => scene.problem || change({ problem: detail }));
  onScene((changes) => {
    if ("icc" in changes) stage.open(opened, { view: stage.view(false), icc: scene.icc });
    if (scene.layer === "tissue" || (scene.map && stage.slide)) wantTissue();
    if (["layer", "opacity", "cutoff", "isolated", "marked", "tissue", "map"].some((name) => name in changes))
      noteLink();
    stage.repaint();
  });
  onStudy(() => {
    if (page() !== "viewer") return;
    if (query().slide) followOpened();
    else showSomeSlide();
  });
  addEventListener("pagehide", stopFollowing);
}
