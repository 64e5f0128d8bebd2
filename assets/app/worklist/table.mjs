// The worklist's table. Only the rows in sight exist, so that thousands of slides stay quick.

import { address, thumbnailUrl } from "../api.mjs";
import { button, h, openDialog, redraw } from "../dom.mjs";
import { capitalised, classOf, counted, percent, probability, stainOf } from "../format.mjs";
import { isOpen, progressBar } from "../jobs.mjs";
import { go } from "../route.mjs";
import { canAnalyse, canEdit, study } from "../study.mjs";
import { choice, choose, orderedSlides } from "./order.mjs";

const ROW_PX = 68;
const SPARE_ROWS = 6;

const details = (slide) => openDialog("details", { slide: slide.id });

function mix({ summary }) {
  if (!summary?.shares || !study.model) return null;
  const parts = study.model.prototypes.map(({ name, colour }, index) => {
    const share = summary.shares[index];
    const style = { flexGrow: share, background: colour };
    return h("span", { style, title: `${name}: ${percent(share)}` });
  });
  return h("div.mix", {}, parts);
}

function state(slide) {
  const { summary, job } = slide;
  const warnings = slide.version ? [...slide.warnings, ...(summary?.warnings ?? [])] : [];
  const flag = warnings.length > 0 && h("span.tag.warning", { title: warnings.join("\n") }, "Check");
  if (!slide.is_he) return h("span.quiet", {}, "View only");
  if (summary) return [counted(summary.patches, "patch", "patches"), " ", flag];
  if (slide.version && !slide.mpp && canEdit())
    return button("Enter pixel size", () => details(slide), "attention");
  if (study.model && !canAnalyse(slide, study.model)) return h("span.quiet", {}, "Lacks these features");
  if (job?.state === "running") return progressBar(job.done, job.total);
  if (job?.state === "failed") {
    const label = job.error_kind === "NoTissue" ? "No tissue" : "Failed";
    return h("span.tag.bad", { title: job.error }, label);
  }
  const paused = job?.total ? `Paused at ${percent(job.done / job.total)}` : "Not analysed";
  return [h("span.quiet", {}, job && isOpen(job) && job.wanted ? "Waiting" : paused), " ", flag];
}

function stain(slide) {
  const hinted = slide.hinted_stain;
  if (!hinted) return stainOf(slide);
  const title = `It is analysed as H&E, but its name suggests ${hinted}. Record its stain under Edit.`;
  return h("span.doubt", { title }, `${hinted}?`);
}

function review({ verdict, verdicts = [] }) {
  const others =
    verdicts.length > 0 && h("div.quiet.small", { title: "Other reviewers" }, verdicts.join(", "));
  return [verdict && h(`span.${verdict}`, {}, capitalised(verdict)), others];
}

function call(slide) {
  if (slide.hidden) return h("span.quiet", {}, "Hidden: read it first");
  if (!study.model?.training) return null;
  const words = ({ positive, probability: value }) => {
    if (positive == null) return h("span.tag.warning", { title: "Unlike the training data" }, "No call");
    const [name, side] = classOf(study.model, positive);
    return [probability(value), " ", h(`span.${side}`, {}, name)];
  };
  const title = "This patient was trained on, so the held-out score is the fair one";
  return [
    slide.call && words(slide.call),
    slide.patient_call && h("div.small", {}, h("span.quiet", {}, "Patient "), words(slide.patient_call)),
    slide.held_out && h("div.small", { title }, h("span.quiet", {}, "Held out "), words(slide.held_out)),
  ];
}

const pictured = () => study.slides.some((slide) => slide.version);

const trained = () => study.model?.training;

const COLUMNS = [
  { title: "Slide", sort: "name" },
  {
    title: "Patient",
    sort: "patient",
    cell: (slide) => slide.patient,
    when: () => study.slides.some((one) => one.patient),
  },
  { title: "Stain", sort: "stain", cell: stain, when: pictured },
  {
    title: "µm/px",
    sort: "mpp",
    cell: (slide) => slide.mpp?.toPrecision(3) ?? (slide.version && "Unknown"),
    when: pictured,
  },
  { title: "Prototype mix", cell: mix },
  { title: "Call", sort: "call", cell: call, when: trained },
  { title: "Label", sort: "label", cell: (slide) => slide.label, when: trained },
  { title: "Review", sort: "review", cell: review, when: () => study.model },
  { title: "Analysis", sort: "patches", cell: state },
  { title: "Details", when: canEdit, cell: (slide) => button("Edit", () => details(slide), "subtle") },
];

function newRow(slide) {
  const href = address("viewer", { slide: slide.id });
  const picture = slide.version
    ? h("img", { src: thumbnailUrl(slide), alt: "", loading: "lazy" })
    : h("small.no-image", {}, "No image");
  const onclick = (event) => event.target.closest("a, button") || go(href);
  // File names have no spaces to wrap at.
  const words = slide.name.split(/(?<=[_.])/).map((word) => [word, h("wbr")]);
  const link = h("a", { href, title: slide.name }, picture, h("span", {}, words));
  return h(
    "tr",
    { onclick },
    h("td", {}, link),
    COLUMNS.slice(1).map(() => h("td")),
  );
}

export function createTable(host, onSort) {
  const head = h("tr");
  const body = h("tbody");
  const [above, below] = [h("tr.spacer", { ariaHidden: true }), h("tr.spacer", { ariaHidden: true })];
  const table = h("table.worklist", {}, h("thead", {}, head), body);
  let rows = new Map();

  function sortButton(sort, properties, content) {
    const onclick = () => {
      const descending = choice.sort === sort ? !choice.descending : typeof sort === "number";
      choose({ sort, descending });
      onSort();
    };
    const arrow = choice.sort === sort && (choice.descending ? "↓" : "↑");
    return h("button", { onclick, ...properties }, content, arrow);
  }

  function heading({ title, sort, cell, when }) {
    if (sort) return h(`th.by-${sort}`, { hidden: when && !when() }, sortButton(sort, {}, `${title} `));
    const keys = (cell === mix ? (study.model?.prototypes ?? []) : []).map(({ name, colour }, i) =>
      sortButton(i, { className: "swatch", title: `Sort by ${name}`, style: { background: colour } }),
    );
    return h(cell === mix ? "th.by-mix" : "th", { hidden: when && !when() }, title, keys);
  }

  function draw() {
    const hidden = COLUMNS.map(({ when }) => Boolean(when && !when()));
    redraw(head, [choice, study.model, hidden], () => COLUMNS.map(heading));
    const slides = orderedSlides();
    const first = Math.max(0, Math.floor(host.scrollTop / ROW_PX) - SPARE_ROWS);
    const shown = slides.slice(first, first + Math.ceil(innerHeight / ROW_PX) + 2 * SPARE_ROWS);
    above.style.height = `${Math.min(first, slides.length) * ROW_PX}px`;
    below.style.height = `${Math.max(0, slides.length - first - shown.length) * ROW_PX}px`;
    const kept = new Map();
    for (const slide of shown) {
      const key = [slide.id, slide.name, slide.version].join();
      const row = rows.get(key) ?? newRow(slide);
      kept.set(key, row);
      COLUMNS.forEach(({ cell }, place) => {
        row.children[place].hidden = hidden[place];
        const moving = cell === state && slide.job;
        if (cell)
          redraw(
            row.children[place],
            [{ ...slide, job: moving }, study.model?.id, study.model?.prototypes],
            () => cell(slide),
          );
      });
    }
    rows = kept;
    redraw(body, [...rows.keys()], () => [above, ...rows.values(), below]);
  }

  host.onscroll = draw;
  return { table, draw };
}
