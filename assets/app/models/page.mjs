// The Models page: labels, features and training on the left. Dash draws the evaluation.

import { get, request } from "../api.mjs";
import { button, byId, fill, h, openDialog, redraw } from "../dom.mjs";
import { count, counted } from "../format.mjs";
import { otherEncoder } from "../header.mjs";
import { showStudyJobs } from "../jobs.mjs";
import { page } from "../route.mjs";
import { canEdit, isOwner, onStudy, refresh, study } from "../study.mjs";
import { chosenFindings, listFindings, showFindingsBar, undecided } from "./findings.mjs";

const MAX_TABLE_BYTES = 50e6;
const TOLD = { slide_column: "Slide column", patient_column: "Patient column", sheet: "Sheet" };

const [slides, report, targets] = [h("div"), h("div", { role: "status" }), h("div.targets")];
let columns = [];
let [shown, listed] = [null, null];

async function listColumns() {
  columns = await get("api/labels");
  show();
}

async function upload(files, told = {}) {
  fill(report, h("p.quiet", {}, "Reading…"));
  const lines = [];
  for (const file of files) {
    try {
      if (file.size > MAX_TABLE_BYTES)
        throw new Error(`${file.name} is over 50 MB. Keep only the columns you need.`);
      const response = await request(
        "api/labels",
        { name: file.name, ...told },
        { method: "POST", body: file },
      );
      lines.push((await response.json()).lines.map((line) => h("p", {}, line)));
    } catch (error) {
      lines.push(h("p.error", {}, error.message), columnForm(file));
    }
  }
  fill(report, h("div.card.report", { tabIndex: 0 }, lines));
  await Promise.all([listColumns(), refresh()]);
}

function columnForm(file) {
  const onsubmit = (event) => {
    event.preventDefault();
    upload([file], Object.fromEntries(new FormData(event.target)));
  };
  const fields = Object.entries(TOLD).map(([name, title]) =>
    h("label.field", {}, h("span", {}, title), h("input.form-control", { name })),
  );
  const form = h("form", { onsubmit }, fields, h("button.button", {}, "Try again"));
  return h("details", {}, h("summary", {}, "Name the columns"), form);
}

const train = (target) => openDialog("train", { target, model: study.model?.reference });

function targetRow({ name, classes }) {
  const sizes = classes.map(([value, slides]) => `${value} ${count(slides)}`).join(" · ");
  const text = h("span", {}, h("b", {}, name), h("small.quiet", { title: sizes }, sizes));
  return h("button.row-button", { onclick: () => train(name), title: `Train on ${name}` }, text);
}

export function show() {
  if (!study.status || page() !== "models") return;
  const { model, status } = study;
  byId("model-inputs").hidden = !canEdit();
  for (const one of byId("model-inputs").querySelectorAll(".owner")) one.hidden = !isOwner();
  if (canEdit() && listed !== study.slides.length) {
    listed = study.slides.length;
    listColumns();
  }
  const imported = study.slides.filter((slide) => slide.imported).length;
  redraw(slides, [study.slides.length, imported], () =>
    h(
      "p",
      {},
      counted(study.slides.length, "slide"),
      imported > 0 && `, ${count(imported)} with imported features`,
    ),
  );
  redraw(targets, columns, () => columns.map(targetRow));
  byId("train").disabled = !columns.length;
  showStudyJobs(byId("model-jobs"), status.jobs, otherEncoder);
  listFindings(show);
  showFindingsBar(columns.length > 0);
  if (undecided()) return;
  const findings = chosenFindings();
  const signature = JSON.stringify([findings ?? [model?.reference, model?.prototypes], status.me.blind]);
  if (shown !== signature) openDialog("evaluation", { model: model?.reference, findings: findings?.id });
  shown = signature;
}

export function hide() {
  listed = null;
}

export function start() {
  const onchange = ({ target }) => {
    upload([...target.files]);
    target.value = "";
  };
  const chooser = h("input", { type: "file", multiple: true, hidden: true, id: "label-files", onchange });
  const section = (title, ...content) => h("section", {}, h("h2", {}, title), content);
  const actions = (...buttons) => h("div.actions", {}, buttons);
  const first = () => train(columns.find(({ classes }) => classes.length === 2)?.name);
  fill(
    byId("model-inputs"),
    section(
      "1. Slides or features",
      slides,
      actions(
        button("Add slides", () => openDialog("add"), "owner"),
        button("Import features", () => openDialog("import"), "owner"),
      ),
    ),
    section(
      "2. Labels",
      h("p.quiet", {}, "A CSV, TSV or Excel table with a row for each slide or patient."),
      actions(
        button("Upload a table", () => chooser.click()),
        chooser,
      ),
      report,
      targets,
    ),
    section(
      "3. Model",
      actions(
        Object.assign(button("Train", first, "primary"), { id: "train" }),
        button("Find patterns only", () => openDialog("discover"), "owner"),
      ),
    ),
  );
  onStudy(show);
}
