// The Viewer page: opens the slide that the address names, and ties its parts together.

import { address, get } from "../api.mjs";
import { byId, fill, h } from "../dom.mjs";
import { go, page, query } from "../route.mjs";
import { onStudy, study } from "../study.mjs";
import { orderedSlides } from "../worklist/order.mjs";
import { follow, stopFollowing, wantTissue } from "./analysis.mjs";
import { startControls } from "./controls.mjs";
import { startInstruments } from "./instruments.mjs";
import { startKeys } from "./keys.mjs";
import { paintLayer, paintMark } from "./layers.mjs";
import { startLegend } from "./legend.mjs";
import { linkedSettings, linkedView, writeLink } from "./link.mjs";
import { change, onScene, scene } from "./scene.mjs";
import { Stage } from "./stage.mjs";
import { startStatePanel } from "./state-panel.mjs";

const LINK_AFTER_MS = 150;
const TISSUE_AFTER_MS = 1200;

export let stage;
let opened = null;
let lastLink = null;
let turn = 0;

function explain(title, text) {
  byId("page-viewer").classList.toggle("vacant", Boolean(title));
  byId("stage-message").hidden = !title;
  const link = h("a.button.primary", { href: "./" }, "Go to the slides");
  fill(byId("stage-message"), h("div.empty", {}, h("h2", {}, title), h("p", {}, text), link));
}

/** The worklist has the newest details; the slide's own record has its pyramid. */
function followOpened() {
  if (!opened || !study.status) return;
  const listed = study.slides.find((slide) => slide.id === opened.id);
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
  opened = null;
  if (!query().slide) return showSomeSlide();
  try {
    const slide = await get(`api/slides/${encodeURIComponent(query().slide)}`);
    if (mine !== turn) return;
    const view = linkedView();
    explain(null);
    stage.close();
    change(linkedSettings());
    opened = slide;
    followOpened();
    document.title = `${slide.name} · Morphoscope`;
    await stage.open(slide, { view, icc: scene.icc });
    setTimeout(() => mine === turn && wantTissue(), TISSUE_AFTER_MS);
  } catch (error) {
    if (mine !== turn) return;
    hide();
    explain("This slide cannot be opened", error.message);
  }
}

export function hide() {
  turn++;
  opened = null;
  stopFollowing();
  stage.close();
}

export function start() {
  stage = new Stage(byId("stage"));
  stage.painters.push(paintLayer, paintMark);
  startInstruments(stage);
  startControls(startKeys(stage));
  startStatePanel();
  startLegend(stage);

  let timer;
  const noteLink = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      writeLink(stage);
      if (stage.slide) lastLink = location.href;
    }, LINK_AFTER_MS);
  };
  stage.addEventListener("rest", noteLink);
  stage.addEventListener("unreadable", ({ detail }) => scene.problem || change({ problem: detail }));
  onScene((changes) => {
    if ("icc" in changes) stage.open(opened, { view: stage.view(false), icc: scene.icc });
    if (scene.layer === "tissue" || (scene.map && stage.slide)) wantTissue();
    if (["layer", "opacity", "isolated", "marked", "tissue"].some((name) => name in changes)) noteLink();
    stage.repaint();
  });
  onStudy(() => {
    if (page() !== "viewer") return;
    if (query().slide) followOpened();
    else showSomeSlide();
  });
  addEventListener("pagehide", stopFollowing);
}
