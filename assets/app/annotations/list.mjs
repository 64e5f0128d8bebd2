// The left panel's list of annotations, each of which leads to its place.

import { button, h, redraw, swatch } from "../dom.mjs";
import { count } from "../format.mjs";
import { canEdit } from "../study.mjs";
import { scene } from "../viewer/scene.mjs";
import { colourOf, EFFECTS } from "./paint.mjs";
import { boxOf, sizeText } from "./shapes.mjs";
import { bringBack, drawing, update } from "./store.mjs";
import { chooseTool, TOOLS } from "./tools.mjs";

const PAGE = 200;
const FILLED = 0.8;
// The card of the selected annotation covers this much of the stage's left.
const CARD_PX = 290;

const [heading, rows, bin] = [h("div.spread"), h("div.annotation-list"), h("div")];
export const list = h("div", {}, heading, rows, bin);
let [listed, binOpen, drawnFrom] = [PAGE, false, []];

const titleOf = ({ name, classification, kind }) => name || classification || TOOLS[kind].title;

export const toggleHidden = () => update({ hidden: !drawing.hidden, selected: null });

function flyTo(stage, { id, geometry }) {
  chooseTool(null);
  update({ selected: id, hidden: false });
  if (!stage.slide) return;
  const { left, top, right, bottom, middle } = boxOf(geometry);
  const [width, height] = stage.size;
  const fitting = FILLED * Math.min(Math.max(width / 2, width - CARD_PX), height);
  const scale = Math.min(2, fitting / Math.hypot(right - left, bottom - top));
  const aside = new DOMMatrix().rotate(-stage.view(false).degrees).transformPoint({ x: CARD_PX / 2 / scale });
  stage.setView({ x: middle[0] - aside.x, y: middle[1] - aside.y, scale });
}

const cells = (item) => [titleOf(item), EFFECTS[item.effect] ?? sizeText(item.geometry, scene.slide.mpp)];

function row(item, onclick, properties) {
  const [title, size] = cells(item);
  const warning =
    item.contested && canEdit() && h("span.tag.warning", { title: "Two people changed this at once" }, "!");
  const parts = [swatch(colourOf(item)), h("span.name", {}, title), warning, h("span.quiet.small", {}, size)];
  return h("button.row-button", { onclick, title, ...properties }, parts);
}

export function drawList(stage) {
  const { items, deleted, selected, hidden } = drawing;
  // A sketch redraws with every move of the pointer, and leaves the list as it is.
  const from = [items, selected, hidden, listed, binOpen, scene.slide.mpp, canEdit()];
  if (from.every((value, place) => value === drawnFrom[place])) return;
  drawnFrom = from;
  const looks = (some) => some.map((one) => [one.id, ...cells(one), colourOf(one), one.contested]);
  redraw(heading, [items.length, hidden], () => [
    h("h2", {}, `Annotations${items.length > 5 ? ` (${count(items.length)})` : ""}`),
    items.length > 0 && button(hidden ? "Show" : "Hide", toggleHidden, "link"),
  ]);
  const shown = items.slice(0, listed);
  const current = (id) => drawing.items.find((one) => one.id === id);
  const more = () => {
    listed += PAGE;
    drawList(stage);
  };
  redraw(rows, [looks(shown), selected, items.length], () => [
    shown.map((one) => row(one, () => flyTo(stage, current(one.id)), { ariaPressed: one.id === selected })),
    items.length > listed && button("List more", more, "link"),
  ]);
  const latest = canEdit() ? deleted.toSorted((a, b) => b.version - a.version).slice(0, PAGE) : [];
  const toggle = () => {
    binOpen = !binOpen;
    drawList(stage);
  };
  redraw(
    bin,
    [looks(latest), binOpen],
    () =>
      latest.length > 0 && [
        h(
          "button.button.link",
          { onclick: toggle, ariaExpanded: binOpen },
          `Deleted (${count(deleted.length)})`,
        ),
        binOpen && h("p.quiet.small", {}, "Click one to bring it back."),
        binOpen &&
          h(
            "div.annotation-list",
            {},
            latest.map((one) => row(one, () => bringBack(one.id))),
          ),
      ],
  );
}
