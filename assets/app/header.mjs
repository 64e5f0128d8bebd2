// The top bar: the model, what is running, who is signed in, and a lost connection.

import { drawAccount, signInAgain } from "./account.mjs";
import { byId, fill, h, openDialog, redraw, button } from "./dom.mjs";
import { count, counted, duration } from "./format.mjs";
import { chooseModel, onStudy, study } from "./study.mjs";

const NOTICE_MS = 8000;

/** For a failed job whose cause may be the encoder. */
export const otherEncoder = (job) =>
  job.kind === "discover" && button("Choose again", () => openDialog("discover"), "primary");

function activity({ jobs, slides_waiting: waiting, adding }) {
  if (adding)
    return `${adding.stage} ${adding.total ? `${count(adding.done)} of ${count(adding.total)}` : ""}`;
  const job = jobs.find((job) => job.state === "running" && job.stage);
  if (job)
    return `${job.stage}${job.left_s == null || job.stage.includes(": ") ? "" : `, ${duration(job.left_s)} left`}`;
  return waiting ? `${counted(waiting, "slide")} to analyse` : "";
}

function draw() {
  const { status, model, trouble } = study;
  const references = status.models.map((model) => model.reference);
  byId("synthetic").hidden = !status.synthetic;
  byId("model-choice").hidden = !references.length;
  redraw(byId("model"), [references, !model], () => [
    !model && h("option", { value: "" }, "Choose…"),
    status.models.map(({ name, revision, reference }) => {
      const several = status.models.filter((other) => other.name === name).length > 1;
      return h("option", { value: reference }, several ? `${name}, revision ${revision}` : name);
    }),
  ]);
  if (document.activeElement !== byId("model")) byId("model").value = model?.reference ?? "";
  const doing = activity(status);
  redraw(byId("activity"), doing, () => doing && [h("span.pulse"), doing]);
  drawAccount(status);
  const again = signInAgain(status);
  const notice = () => again ?? (trouble && h("div.notice", {}, trouble));
  redraw(byId("notices"), Boolean(again) || trouble, notice);
}

export function startHeader() {
  byId("model").onchange = ({ target }) => {
    chooseModel(target.value);
    target.blur();
  };
  // A click whose request failed must not look as if it had worked.
  addEventListener("unhandledrejection", ({ reason }) => {
    if (reason.status === 401) return;
    fill(byId("notices"), h("div.notice", {}, reason.message));
    setTimeout(() => (byId("notices").signature = null), NOTICE_MS);
  });
  onStudy(draw);
}
