// Drawing and reshaping with the pointer, and drawing with keys.

import { canEdit } from "../study.mjs";
import { handlesOf } from "./handles.mjs";
import { distance, itemAt, polygon, rectangle, sizeOf } from "./shapes.mjs";
import { create, drawing, edit, selected, update } from "./store.mjs";

const REACH_PX = 8;
const FREEHAND_STEP_PX = 5;

export const TOOLS = {
  ruler: { title: "Ruler", key: "L", hint: "Drag, or click both ends." },
  rectangle: { title: "Rectangle", key: "Q", hint: "Drag, or click opposite corners." },
  polygon: { title: "Polygon", key: "G", hint: "Click corners, or drag freehand. Enter ends." },
};

/** The corners placed so far; the handle being dragged; and where the button went down. */
let [corners, grip, pressed] = [[], null, null];

export function chooseTool(tool) {
  [corners, grip, pressed] = [[], null, null];
  update({ tool, sketch: null, selected: tool ? null : drawing.selected });
}

export const toggleTool = (tool) => canEdit() && chooseTool(drawing.tool === tool ? null : tool);

export const visibleItems = () =>
  drawing.items.filter(({ effect }) => !drawing.hidden || effect === "exclude");

export function shownHandles(stage) {
  const item = canEdit() && !drawing.hidden && selected();
  return item ? handlesOf(item, stage.view().scale) : [];
}

function shapeOf(stage, points) {
  if (drawing.tool === "rectangle" && points.length === 2) {
    // Upright on the screen, however the slide is turned.
    const turn = (-stage.view().degrees * Math.PI) / 180;
    return rectangle(...points, [Math.cos(turn), Math.sin(turn)]);
  }
  return points.length > 2 ? polygon(points) : { type: "LineString", coordinates: points };
}

function sketch(stage, points) {
  update({ sketch: { kind: drawing.tool, geometry: shapeOf(stage, points), effect: "none" } });
}

export function finish(stage) {
  const kind = drawing.tool;
  if (corners.length < (kind === "polygon" ? 3 : 2)) return;
  const geometry = shapeOf(stage, corners);
  chooseTool(null);
  // A bow-tie's two halves can cancel in this sum, so the server judges polygons.
  if (kind === "polygon" || sizeOf(geometry) >= 0.5) create(kind, geometry);
}

/** At the middle of the view, which the arrow keys move. */
export function placeCorner(stage) {
  const { x, y } = stage.view(false);
  corners.push([x, y]);
  if (drawing.tool !== "polygon" && corners.length === 2) finish(stage);
  else sketch(stage, corners);
}

export function dropCorner(stage) {
  corners.pop();
  if (corners.length) sketch(stage, corners);
  else update({ sketch: null });
}

export function startTools(stage) {
  const { host } = stage;
  const near = (a, b, pixels = REACH_PX) => distance(a, b) * stage.view().scale < pixels;
  const handleAt = (point) =>
    shownHandles(stage)
      .filter(({ at }) => near(at, point))
      .sort((a, b) => distance(a.at, point) - distance(b.at, point))[0];

  function down(point, event) {
    if (event.button || !event.isPrimary) return;
    grip = drawing.tool ? null : handleAt(point);
    if (!drawing.tool && !grip) return;
    // OpenSeadragon would pan.
    event.stopPropagation();
    host.setPointerCapture(event.pointerId);
    if (!drawing.sketch) corners = [];
    pressed = { at: point, fresh: !corners.length, dragged: false };
    if (grip) return;
    const again = corners.length > 0 && near(point, corners.at(-1), FREEHAND_STEP_PX);
    pressed.closes = again || (corners.length > 2 && near(point, corners[0]));
    if (!pressed.closes && (pressed.fresh || drawing.tool === "polygon")) corners.push(point);
    sketch(stage, corners);
  }

  function move(point, event) {
    if (pressed) pressed.dragged ||= !near(point, pressed.at, grip ? 2 : REACH_PX);
    if (grip && pressed.dragged && selected()) {
      const to = point.map((value, axis) => value + grip.at[axis] - pressed.at[axis]);
      update({ sketch: { ...selected(), geometry: grip.drag(to) } });
    } else if (drawing.tool && drawing.sketch) {
      const freehand = drawing.tool === "polygon" && pressed?.dragged;
      if (freehand && !near(point, corners.at(-1) ?? pressed.at, FREEHAND_STEP_PX)) corners.push(point);
      sketch(stage, [...corners, point]);
    } else if (!event.buttons) host.classList.toggle("gripping", Boolean(handleAt(point)));
  }

  function up(point) {
    if (!pressed) return;
    const [{ fresh, dragged, closes }, { sketch: reshaped, tool }] = [pressed, drawing];
    pressed = grip = null;
    if (reshaped?.id) {
      update({ sketch: null });
      if (sizeOf(reshaped.geometry)) edit(reshaped.id, { geometry: reshaped.geometry });
    } else if (tool === "polygon") {
      if (dragged ? fresh : closes) finish(stage);
    } else if (tool && corners.length && (dragged || !(fresh || closes))) {
      corners.push(point);
      finish(stage);
    }
  }

  for (const [type, act] of Object.entries({ pointerdown: down, pointermove: move, pointerup: up })) {
    const listener = (event) => {
      if (!stage.slide) return;
      const { left, top } = host.getBoundingClientRect();
      const { x, y } = stage.toSlide({ x: event.clientX - left, y: event.clientY - top });
      act([x, y], event);
    };
    host.addEventListener(type, listener, { capture: true });
  }
  addEventListener("keyup", ({ key }) => {
    if (!(key.startsWith("Arrow") && drawing.tool && drawing.sketch && stage.slide)) return;
    const { x, y } = stage.view(false);
    sketch(stage, [...corners, [x, y]]);
  });
  host.addEventListener("pointercancel", () => pressed && chooseTool(drawing.tool));
  stage.addEventListener("pick", ({ detail: { x, y } }) => {
    update({ selected: itemAt(visibleItems(), [x, y], REACH_PX / stage.view().scale)?.id ?? null });
  });
}
