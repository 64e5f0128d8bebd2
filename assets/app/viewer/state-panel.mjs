// The top of the right panel: what state the slide is in, and the next step from there.

import { send } from "../api.mjs";
import { button, byId, fill, h, openDialog, redraw } from "../dom.mjs";
import { otherEncoder } from "../header.mjs";
import { showJob, showStudyJobs } from "../jobs.mjs";
import { canAnalyse, canEdit, isOwner, onStudy, refresh, study } from "../study.mjs";
import { chooseLayer } from "./controls.mjs";
import { onScene, scene } from "./scene.mjs";

const [studyJobs, nextStep, slideJob, notes] = [h("div"), h("div"), h("div"), h("div")];

const MISSING =
  "This slide's file is missing. Reconnect its drive, or add it again from where it is now: " +
  "its results, reviews and annotations are kept.";

const details = () => openDialog("details", { slide: scene.slide.id });

function obstacle() {
  const { slide, model } = scene;
  if (!slide.brightfield) return ["View only", "This is not a brightfield colour image."];
  if (!slide.is_he) {
    const text = `This slide is recorded as ${slide.stain}, and only H&E is analysed.`;
    return ["View only", text, "Change the stain", details];
  }
  if (slide.hidden)
    return [
      "Blind mode",
      "The call, the label and the maps are hidden until you give your own reading, below.",
    ];
  if (canAnalyse(slide, model)) return null;
  if (model && (model.imported || !slide.version)) {
    const text = `${model.name} needs features from ${model.encoder}, which this slide lacks.`;
    return ["Other features", text, model.imported && "Import features", () => openDialog("import")];
  }
  if (slide.version && !slide.mpp) {
    const text = "The file does not say how large its pixels are, and patches are cut in microns.";
    return ["Pixel size unknown", text, "Enter pixel size", details];
  }
  if (study.status.jobs.length) return null;
  const existing = study.status.models.length ? " Or choose an existing model above." : "";
  const text = `Find the patterns that recur in your slides, and see where each one lies.${existing}`;
  return ["No prototypes yet", text, "Find tissue patterns", () => openDialog("discover")];
}

function remedies(job) {
  if (job.error_kind === "NoTissue") return button("Show tissue", () => chooseLayer("tissue"));
  if (job.error_kind !== "EncoderNotDownloaded" || !isOwner()) return null;
  const download = () => send("api/download", { model: scene.model.reference }).then(() => refresh());
  return button("Download", download, "primary");
}

function draw() {
  const { slide, map, tissue, job, problem } = scene;
  if (!slide || !study.status) return;
  showStudyJobs(studyJobs, study.status.jobs, otherEncoder);
  const [title, text, action, onclick] = obstacle() ?? [];
  redraw(nextStep, [slide.id, title, text], () => {
    const actions =
      action &&
      (onclick === details ? canEdit() : isOwner()) &&
      h("div.actions", {}, button(action, onclick, "primary"));
    return title && h("div.card", {}, h("h2", {}, title), h("p", {}, text), actions);
  });
  slideJob.hidden = !job || job.state === "done";
  if (job) showJob(slideJob, job, { remedies, retry: !remedies(job) });
  const computed = map?.summary.warnings ?? tissue?.warnings ?? [];
  const found = [slide.missing ? MISSING : problem, ...slide.warnings, ...computed].filter(
    (message) => slide.version || !message?.startsWith("There is no map"),
  );
  const messages = [...new Set(found)].filter((message) => message && !job?.error?.includes(message));
  redraw(notes, messages, () => messages.map((message) => h("p.note", {}, message)));
}

export function startStatePanel() {
  fill(byId("analysis"), studyJobs, nextStep, slideJob, notes);
  onScene(draw);
  onStudy(draw);
}
