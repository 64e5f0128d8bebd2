// A job's progress and its controls.

import { send } from "./api.mjs";
import { button, h, redraw } from "./dom.mjs";
import { count, duration } from "./format.mjs";
import { canEdit, refresh } from "./study.mjs";

export const isOpen = (job) => job.state === "queued" || job.state === "running";

export const steer = (job, action) => send(`api/jobs/${job.id}/${action}`).then(() => refresh());

export function progressBar(done, total) {
  const style = total ? { width: `${(100 * done) / total}%` } : {};
  return h(`div.bar${total ? "" : ".unknown"}`, {}, h("div", { style }));
}

const COUNTS_PATCHES = ["Analysing patches", "Sampling the tissue"];

function details(job) {
  if (job.state !== "running") return [h("b", {}, "Waiting its turn"), progressBar(0, 0)];
  const patches = COUNTS_PATCHES.some((stage) => job.stage?.endsWith(stage));
  const unit = patches ? " patches" : job.stage?.startsWith("Downloading") ? " MB" : "";
  const reading = Math.round((100 * job.read_s) / (job.read_s + job.encode_s));
  return [
    h("b", {}, job.stage ?? "Starting"),
    progressBar(job.done, job.total),
    h(
      "div.spread",
      {},
      h("span", {}, unit && job.total > 0 && `${count(job.done)} of ${count(job.total)}${unit}`),
      h("span", {}, unit && job.left_s != null && `${duration(job.left_s)} left`),
    ),
    patches &&
      job.per_s > 0 &&
      job.encode_s > 0 &&
      h(
        "div.quiet",
        { title: "Where the time goes: waiting for the slide file, or running the encoder" },
        `${+job.per_s.toPrecision(job.per_s < 100 ? 2 : 3)} a second · reading ${reading}%, encoding ${100 - reading}%`,
      ),
  ];
}

/** Shows `job` in `host`. `remedies` are further buttons for when it has failed. */
export function showJob(host, job, { heading, remedies = () => [], retry = true } = {}) {
  redraw(host, [job.id, isOpen(job) || job.state, job.error, heading], () => {
    const dismiss = !job.slide && button("Dismiss", () => steer(job, "dismiss"));
    const resume = (label) => button(label, () => steer(job, "resume"));
    const [body, actions] = isOpen(job)
      ? [h("div.details"), button("Stop", () => steer(job, "cancel"))]
      : job.state === "failed"
        ? [h("p", {}, job.error), [remedies(job), retry && resume("Try again"), dismiss]]
        : [h("p", {}, "Stopped. What was done is kept."), [resume("Resume"), dismiss]];
    const title = heading && h("h2", {}, heading);
    return h(`div.card.job.${job.state}`, {}, title, body, canEdit() && h("div.actions", {}, actions));
  });
  const moving = host.querySelector(".details");
  if (moving) redraw(moving, job, () => details(job));
}

const HEADINGS = {
  compare: "Comparing methods",
  demo: "Preparing the demo",
  discover: "Finding tissue patterns",
  download: "Fetching the encoder",
  evaluate: "Evaluating",
  import: "Importing features",
  train: "Training",
};

/** Shows the work that concerns the whole study, one card for each job. */
export function showStudyJobs(host, jobs, remedies) {
  const ids = jobs.map((job) => job.id);
  redraw(host, ids, () => ids.map(() => h("div")));
  jobs.forEach((job, place) => {
    showJob(host.children[place], job, { heading: HEADINGS[job.kind], remedies });
  });
}
