// Asking for finer cells in the visible region, and following them as they come.

import { get, getArrays, pause, send } from "../api.mjs";
import { button, fill, h, redraw } from "../dom.mjs";
import { count, duration } from "../format.mjs";
import { isOpen, progressBar } from "../jobs.mjs";
import { fineNote, fineShown, layOut } from "./fine-cells.mjs";
import { activeLayer } from "./layers.mjs";
import { change, onScene, scene } from "./scene.mjs";

const [POLL_MS, OFFER_AFTER_MS] = [300, 120];

const [choice, action, progress] = [h("div"), h("div"), h("div.fine-progress")];
/** It belongs under the colour bar. */
export const finePanel = h("div.fine", {}, choice, action);

/** What refining this view would take; the work under way; why the last work failed. */
let [offer, running, problem] = [null, null, null];
let [stage, map, timer, turn] = [null, null, null, 0];

const isPossible = () =>
  stage.slide && activeLayer().finer && scene.map?.summary.complete && !scene.model.imported && !scene.hidden;

const path = () => `api/slides/${scene.slide.id}/fine`;

function inView() {
  const { left, top, right, bottom } = stage.visibleBox();
  return { model: scene.model.reference, region: [left, top, right, bottom].join() };
}

function askOffer() {
  const mine = ++turn;
  clearTimeout(timer);
  timer = setTimeout(async () => {
    const answer = isPossible() ? await get(`${path()}/view`, inView()).catch(() => null) : null;
    if (mine !== turn) return;
    offer = answer;
    draw();
  }, OFFER_AFTER_MS);
}

const leave = (job) => job && send(`api/jobs/${job.id}/leave`).catch(() => {});

/** The worker drops a job that nobody watches, and keeps the blocks that it finished. */
export function stopFine() {
  leave(running?.job);
  running = null;
  askOffer();
  draw();
}

async function refine() {
  const [mine, address, query] = [(running = {}), path(), inView()];
  problem = null;
  change({ fine: { ...scene.fine, shown: true } });
  try {
    while (running === mine) {
      const { version, job } = await send(`${address}/view`, query);
      mine.job = job;
      const changed = version && version !== scene.fine?.version;
      const arrays = changed && (await getArrays(address, { model: query.model }));
      if (running !== mine) break;
      if (arrays) change({ fine: { ...scene.fine, ...layOut(arrays), version } });
      problem = job?.error;
      if (!(job && isOpen(job))) return stopFine();
      draw();
      await pause(POLL_MS);
    }
    leave(mine.job);
  } catch (error) {
    if (running !== mine) return;
    problem = error.message;
    stopFine();
  }
}

const show = (shown) => change({ fine: { ...scene.fine, shown } });

const needsAsking = () =>
  offer?.patches > 0 &&
  offer.patches <= offer.limit &&
  (offer.missing > 0 || offer.version !== scene.fine?.version);

export const fineKeys = () => [
  [
    "F",
    "Finer heatmap of this view; again, compare with patches",
    ["f"],
    () => isPossible() && (!running && needsAsking() ? refine() : scene.fine && show(!scene.fine.shown)),
  ],
];

function nextStep() {
  if (running) return h("div.spread", {}, progress, button("Stop", stopFine));
  if (!offer?.patches) return null;
  if (offer.patches > offer.limit) {
    const title = `Up to ${offer.limit} patches at a time; this view holds ${count(offer.patches)}`;
    return h("p.quiet", { title }, "Zoom in for a finer map.");
  }
  const wait = offer.seconds ? ` · about ${duration(offer.seconds)}` : "";
  const label = offer.missing ? `Finer map of this view${wait}` : "Show the finer map";
  return [problem && h("p.error", {}, problem), needsAsking() && button([label, h("kbd", {}, "F")], refine)];
}

function showProgress({ state, stage: doing, done, total, left_s: left } = {}) {
  const working = state === "running" && doing;
  const text = !working ? "Starting" : left == null ? doing : `${doing} · ${duration(left)} left`;
  fill(progress, text, progressBar(done, working ? total : 0));
}

function draw() {
  finePanel.hidden = !isPossible();
  if (finePanel.hidden) return;
  const { shown, parts, method } = scene.fine ?? {};
  const option = (label, value) =>
    Object.assign(button(label, () => show(value)), { ariaPressed: shown === value });
  redraw(choice, [shown, parts?.length > 0, method], () => [
    // The panel grows upwards, so with the note first the buttons stay under the pointer.
    fineShown(activeLayer()) && h("p.quiet", {}, fineNote()),
    parts?.length > 0 && h("div.choices", {}, option("Patches", false), option("Finer", true)),
  ]);
  redraw(action, Boolean(running) || [offer, needsAsking(), problem], nextStep);
  if (running) showProgress(running.job ?? {});
}

export function startFine(given) {
  stage = given;
  stage.addEventListener("rest", askOffer);
  addEventListener("pagehide", stopFine);
  onScene((changes) => {
    if (scene.map !== map) {
      [map, offer, problem] = [scene.map, null, null];
      stopFine();
      if (scene.fine) return change({ fine: null });
    }
    if ("layer" in changes || "hidden" in changes) askOffer();
    draw();
  });
}
