// Ties the H&E to its IHC panes: one leads and the others follow, with one cursor among them.

import { paintLabels } from "../annotations/paint.mjs";
import { byId, fill, h } from "../dom.mjs";
import { onRoute, query } from "../route.mjs";
import { study } from "../study.mjs";
import { onScene, scene } from "../viewer/scene.mjs";
import { Stage } from "../viewer/stage.mjs";
import { isUsable } from "./alignment.mjs";
import {
  choose,
  compare,
  comparison,
  MAX_SHOWN,
  onComparison,
  paintPoints,
  sectionPath,
  shownIds,
  startOver,
} from "./comparison.mjs";
import { paintTransferred, Pane, PLACE_NOTES } from "./pane.mjs";
import { drawPanel } from "./panel.mjs";

export const panes = [];

export const sectionKeys = () => [
  [
    "K",
    "Show or hide the matched IHC",
    ["k"],
    () => choose(shownIds().length ? [] : comparison.sections.slice(0, 1).map(({ id }) => id)),
  ],
];

function link(main) {
  let leader = null;
  const lead = ({ target }) => (leader = panes.find((pane) => pane.element.contains(target)) ?? null);
  for (const type of ["pointerdown", "wheel"]) addEventListener(type, lead, { capture: true, passive: true });
  addEventListener("keydown", () => (leader = null), { capture: true });
  onRoute(() => (leader = null));
  main.addEventListener("move", () => panes.forEach((pane) => pane === leader || pane.follow()));
  for (const pane of panes) {
    pane.stage.addEventListener("move", () => pane === leader && pane.lead());
  }
}

function shareCursor(main) {
  const stages = [main, ...panes.map((pane) => pane.stage)];
  const marks = stages.map((stage) => stage.host.appendChild(h("div.cross", { hidden: true })));
  const place = (from, point) => {
    const source = panes[from - 1];
    const he = point && (source ? source.linked && source.section.transform.toHe(point) : point);
    stages.forEach((stage, at) => {
      const there = he && at !== from && (at ? panes[at - 1].linked && panes[at - 1].fromHe(he) : he);
      marks[at].hidden = !there;
      if (!there) return;
      const { x, y } = stage.screenFromSlide().transformPoint(there);
      marks[at].style.translate = `${x}px ${y}px`;
    });
  };
  stages.forEach((stage, from) => {
    const moved = ({ clientX, clientY }) => {
      const { left, top } = stage.host.getBoundingClientRect();
      place(from, stage.slide && stage.toSlide({ x: clientX - left, y: clientY - top }));
    };
    stage.host.addEventListener("pointermove", moved, { capture: true });
    stage.host.addEventListener("pointerleave", () => place(from, null));
  });
}

/** The section, warped by the server, on a second stage that lies exactly over the H&E. */
function startBlend(main) {
  const host = byId("blend");
  const stage = new Stage(host);
  const seen = () => ({
    slide: main.slide,
    size: main.size,
    view: () => stage.view(),
    visibleBox: () => stage.visibleBox(),
  });
  stage.painters.push(
    (context) => main.slide && paintTransferred(context, seen()),
    paintLabels,
    paintUnmatched,
  );
  const [seam, note] = [h("div.seam", { hidden: true }), h("div.floating.place-note.over", { hidden: true })];
  host.after(seam, note);
  let [opened, transform] = [null, null];
  const warn = () => {
    note.textContent =
      (transform && main.slide && PLACE_NOTES[transform.verdicts[transform.fragmentAt(main.view())]]) || "";
    note.hidden = !note.textContent;
  };
  main.addEventListener("move", () => {
    if (stage.slide) stage.setView(main.view(), true);
    warn();
  });
  return (section) => {
    const { mode, amount } = comparison;
    host.hidden = !section;
    transform = section?.transform;
    warn();
    seam.hidden = !section || mode !== "swipe";
    seam.style.left = `${100 * amount}%`;
    if (section) fill(seam, h("span.floating", {}, "H&E"), h("span.floating", {}, section.stain));
    host.style.opacity = mode === "blend" ? amount : 1;
    host.style.clipPath = mode === "swipe" ? `inset(0 0 0 ${100 * amount}%)` : "";
    const key = section && [main.slide.id, section.id, section.alignment].join();
    if (key === opened) return stage.repaint();
    opened = key;
    if (!section) return stage.close();
    const { id, has_icc: hasIcc } = section.slide;
    const warped = {
      ...main.slide,
      id,
      has_icc: hasIcc,
      version: section.alignment,
      tiles: `${sectionPath(id)}/tiles`,
    };
    stage.open(warped, { view: main.view(), icc: true });
  };
}

/** Fragments of the H&E that have no counterpart are veiled, and say so. */
function paintUnmatched(context, stage) {
  const [section] = comparison.shown;
  if (comparison.points) return paintPoints(context, stage, "he");
  if (!section?.transform || !isUsable(section.verdict)) return;
  section.transform.verdicts.forEach((verdict, index) => {
    if (isUsable(verdict)) return;
    const { path, centre, radius } = section.transform.outline(index, false);
    // Close up, the tissue must stay readable, and a note says the same.
    if (radius * stage.view().scale > stage.size[1] / 4) return;
    const { x, y } = stage.screenFromSlide().transformPoint(centre);
    const text = verdict === "unmatched" ? "Unmatched" : "Not aligned";
    context.fillStyle = "#30364060";
    context.fill(path);
    context.save();
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    Object.assign(context, {
      font: "600 13px sans-serif",
      textAlign: "center",
      fillStyle: "#fff",
      lineWidth: 4,
      lineJoin: "round",
    });
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
    context.restore();
  });
}

function takePoints(stage, side) {
  stage.addEventListener("pick", ({ detail: { x, y } }) => {
    const { he, ihc } = comparison.points ?? {};
    if (!he) return;
    // A second click on the same side moves the point.
    if (side === "he") compare({ points: { he: [...he.slice(0, ihc.length), { x, y }], ihc } });
    else if (he.length) compare({ points: { he, ihc: [...ihc.slice(0, he.length - 1), { x, y }] } });
  });
}

let roster = {};

/** Changes whenever a slide may have become somebody's section, or be suggested as one. */
function rosterVersion() {
  if (roster.slides === study.slides) return roster.version;
  const text = study.slides?.map((one) => [one.id, one.name, one.patient, one.stain, one.version]).join();
  roster = { slides: study.slides, text, version: (roster.version ?? 0) + (text !== roster.text) };
  return roster.version;
}

export function startSections(main) {
  panes.push(...Array.from({ length: MAX_SHOWN }, () => new Pane(main)));
  fill(
    byId("panes"),
    panes.map((pane) => pane.element),
  );
  const showBlend = startBlend(main);
  link(main);
  shareCursor(main);
  takePoints(main, "he");
  takePoints(panes[0].stage, "ihc");
  main.painters.push(paintUnmatched);
  const draw = () => {
    const { shown, mode } = comparison;
    const over = mode !== "side" && main.slide && shown[0]?.transform && isUsable(shown[0].verdict);
    const beside = shown.slice(over ? 1 : 0);
    if (byId("panes").hidden === Boolean(beside.length))
      main.keepingWhole(() => (byId("panes").hidden = !beside.length));
    byId("page-viewer").classList.toggle("comparing", beside.length > 0);
    panes.forEach((pane, place) => pane.show(beside[place] ?? null));
    showBlend(over ? shown[0] : null);
    drawPanel();
    main.repaint();
  };
  onComparison(draw);
  let [followed, ready] = [null, null];
  main.addEventListener("move", () => ready !== main.slide && draw((ready = main.slide)));
  onRoute(() => (followed = null));
  onScene(() => {
    const { slide, model } = scene;
    const key =
      slide?.id === query().slide &&
      slide &&
      [slide.id, slide.key, slide.patient, slide.hidden, model?.id, rosterVersion()].join();
    if (key && key !== followed) startOver((followed = key));
    else for (const pane of panes) pane.stage.repaint();
    if (!byId("blend").hidden) showBlend(comparison.shown[0]);
  });
}
