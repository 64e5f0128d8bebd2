// Drawing and measuring on the slide.

import { button, byId, fill, h, redraw } from "../dom.mjs";
import { page } from "../route.mjs";
import { canEdit, onStudy, study } from "../study.mjs";
import { onScene, scene } from "../viewer/scene.mjs";
import { card, drawCard } from "./card.mjs";
import { drawExchange, exchange } from "./exchange.mjs";
import { drawList, list, toggleHidden } from "./list.mjs";
import { paintAnnotations, paintHandles, paintLabels } from "./paint.mjs";
import { bringBack, discard, drawing, failures, onDrawing, openSlide } from "./store.mjs";
import { remove, saveState, selected, sync, update } from "./store.mjs";
import { chooseTool, dropCorner, finish, placeCorner, startTools, toggleTool, TOOLS } from "./tools.mjs";

const [buttons, state] = [h("span"), h("span.small", { role: "status" })];
const [bar, hint, trouble] = [h("div.tool-bar", {}, buttons, state), h("div"), h("div", { role: "alert" })];

const undo = () => drawing.undoable.length && bringBack(drawing.undoable.at(-1));

/** Rows for the list of keys: [label, meaning, keys, action]. */
export const annotationKeys = () => [
  ...Object.entries(TOOLS).map(([tool, { title, key }]) => [
    key,
    title,
    [key.toLowerCase()],
    () => toggleTool(tool),
  ]),
  ["H", "Hide or show the annotations", ["h"], toggleHidden],
  [
    "Del",
    "Delete the selected annotation; Ctrl+Z undoes it",
    ["delete", "backspace"],
    () => canEdit() && selected() && remove(drawing.selected),
  ],
];

/** What a key does in the middle of drawing, before the viewer's own keys get it. */
function actionOf({ key, ctrlKey, metaKey }, stage) {
  if ((ctrlKey || metaKey) && key.toLowerCase() === "z")
    return drawing.sketch ? () => dropCorner(stage) : undo;
  if (key === "Escape" && (drawing.tool || drawing.sketch)) return () => chooseTool(null);
  if (key === "Escape" && selected()) return () => update({ selected: null });
  if (key === " " && drawing.tool) return () => placeCorner(stage);
  if (!drawing.tool || !drawing.sketch) return null;
  return { Enter: () => finish(stage), Backspace: () => dropCorner(stage) }[key];
}

function failureLine(book) {
  const where = book.slide.id === scene.slide.id ? "" : `${book.slide.name}: `;
  const giveUp = () => confirm("Discard the changes that are not saved?") && discard(book);
  return h("p.small.error", {}, where, book.failure, " ", button("Discard", giveUp, "link"));
}

function drawTools(stage) {
  const { tool, undoable } = drawing;
  bar.hidden = !canEdit();
  redraw(buttons, tool, () =>
    Object.entries(TOOLS).map(([name, { title, key }]) => {
      return h(
        "button",
        { onclick: () => toggleTool(name), ariaPressed: name === tool, title: `Key ${key}` },
        title,
      );
    }),
  );
  redraw(state, saveState(), saveState);
  const undoing = undoable.length > 0 && !drawing.selected;
  redraw(hint, [tool, undoing], () => {
    if (tool) return h("p.small.quiet", {}, `${TOOLS[tool].hint} Space marks the middle. Esc cancels.`);
    return undoing && h("p.small.quiet", {}, "Deleted. ", button("Undo", undo, "link"));
  });
  const failed = failures();
  redraw(trouble, [scene.slide.id, failed.map(({ slide, failure }) => [slide.id, failure])], () =>
    failed.map(failureLine),
  );
  stage.host.classList.toggle("drawing", Boolean(tool));
}

export function startAnnotations(stage) {
  fill(byId("tools"), bar, hint, trouble, card);
  fill(byId("annotations"), list, exchange);
  stage.painters.push(paintAnnotations, paintLabels, paintHandles);
  startTools(stage);

  const draw = () => {
    if (!scene.slide) return;
    drawTools(stage);
    drawCard();
    drawList(stage);
    drawExchange();
  };
  const follow = () => {
    if (!study.status || page() !== "viewer") return;
    openSlide(scene.slide?.version && scene.slide);
    sync();
    draw();
  };
  onScene(follow);
  onStudy(follow);
  onDrawing(() => {
    draw();
    stage.repaint();
  });
  const onKey = (event) => {
    const typing = event.target.matches("input:not([type=checkbox], [type=range]), textarea, select");
    if (typing || !stage.slide || document.querySelector(".modal, dialog[open]")) return;
    const action = actionOf(event, stage);
    if (!action) return;
    event.preventDefault();
    action();
  };
  addEventListener("keydown", onKey, { capture: true });
}
