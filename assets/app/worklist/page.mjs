// The Slides page.

import { send } from "../api.mjs";
import { button, byId, fill, h, openDialog, redraw } from "../dom.mjs";
import { count, counted } from "../format.mjs";
import { otherEncoder } from "../header.mjs";
import { showStudyJobs } from "../jobs.mjs";
import { page } from "../route.mjs";
import { canAnalyse, canEdit, isOwner, onStudy, refresh, study } from "../study.mjs";
import { drawFilters } from "./filters.mjs";
import { choice, choose, orderedSlides } from "./order.mjs";
import { createTable } from "./table.mjs";

const [jobs, problems, empty] = [h("div"), h("div"), h("div.empty")];
let table;

function problemCard(title, messages, ...actions) {
  const list = h(
    "ul",
    {},
    messages.map((message) => h("li", {}, message)),
  );
  const card = () => h("div.card.failed", {}, h("h2", {}, title), list, h("div.actions", {}, actions));
  return messages.length > 0 && card();
}

function showAll() {
  choose();
  byId("worklist-search").firstChild.value = "";
  show();
}

function emptyState() {
  if (study.slides.length) return [h("p", {}, "No slide matches."), button("Show all", showAll)];
  if (study.status.synthetic) return h("p", {}, "The first slides will be here in a moment.");
  return [
    h("h2", {}, "No slides yet"),
    h("p", {}, "Add a folder of whole-slide images: SVS, NDPI, MRXS, DICOM, TIFF and others."),
    isOwner() && button("Add slides", () => openDialog("add"), "primary"),
  ];
}

export function show() {
  if (!study.status || page() !== "slides") return;
  const { slides, status, model, refused } = study;
  const matching = orderedSlides().length;
  const part = matching < slides.length ? `${count(matching)} of ` : "";
  fill(byId("worklist-count"), part, counted(slides.length, "slide"));
  const waiting = status.slides_waiting > 0;
  const left = slides.filter((slide) => canAnalyse(slide, model) && !slide.summary).length;
  byId("prepare").hidden = !model || !canEdit() || !(left || waiting);
  const label = waiting ? "Stop analysing" : `Analyse ${counted(left, "slide")} now`;
  redraw(byId("prepare"), label, () => label);
  byId("find-patterns").hidden = !slides.length || !isOwner();
  byId("add-open").hidden = !isOwner();
  drawFilters(show);
  byId("find-patterns").classList.toggle("primary", !model && !status.jobs.length);
  showStudyJobs(jobs, status.jobs, otherEncoder);
  redraw(problems, [refused, status.damaged_models], () => [
    problemCard(
      `${counted(refused.length, "file")} could not be added`,
      refused,
      button("Dismiss", () => send("api/refused", {}, "DELETE").then(() => refresh())),
    ),
    problemCard("Models that cannot be opened", status.damaged_models),
  ]);
  [empty.hidden, table.table.hidden] = [matching > 0, matching === 0];
  redraw(empty, slides.length, emptyState);
  table.draw();
}

export function start() {
  table = createTable(byId("worklist"), show);
  fill(byId("worklist"), table.table, empty);
  fill(byId("worklist-notices"), jobs, problems);
  const oninput = ({ target }) => {
    choose({ search: target.value });
    byId("worklist").scrollTop = 0;
    show();
  };
  const placeholder = "Search by slide, patient or stain";
  const search = { type: "search", value: choice.search, placeholder, ariaLabel: placeholder, oninput };
  fill(byId("worklist-search"), h("input.form-control", search));
  byId("find-patterns").onclick = () => openDialog("discover");
  byId("prepare").onclick = async () => {
    const method = study.status.slides_waiting ? "DELETE" : "POST";
    await send("api/preparation", { model: study.model.reference }, method);
    await refresh();
  };
  onStudy(show);
}
