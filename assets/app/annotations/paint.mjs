// Annotations over the slide. Lines and text keep their size on screen, and text stays upright.

import { scene } from "../viewer/scene.mjs";
import { boxOf, isArea, once, paths, sizeText } from "./shapes.mjs";
import { drawing } from "./store.mjs";
import { shownHandles, visibleItems } from "./tools.mjs";

const INK = "#14171c";
const COLOURS = { none: "#00e5ff", exclude: "#ffffff", add: "#3dffa0" };
export const EFFECTS = { exclude: "Excluded", add: "Added" };
const LABEL_FROM_PX = 44;
const MAX_LABELS = 40;
const MAX_LETTERS = 32;

export const colourOf = ({ effect, colour, class_colour: ofClass }) =>
  (effect === "none" && (colour || ofClass)) || COLOURS[effect];

const outlineOf = once((geometry) => {
  const outline = new Path2D();
  for (const path of paths(geometry)) {
    path.forEach((point, place) => (place ? outline.lineTo(...point) : outline.moveTo(...point)));
    if (isArea(geometry)) outline.closePath();
  }
  return outline;
});

const hatching = (() => {
  const context = new OffscreenCanvas(10, 10).getContext("2d");
  context.fillStyle = `${INK}40`;
  context.fillRect(0, 0, 10, 10);
  context.fillStyle = `${INK}90`;
  context.fillRect(0, 0, 2, 10);
  return context.createPattern(context.canvas, "repeat");
})();

/** A dark edge keeps any colour visible on glass, tissue and maps alike. */
function strokeWithEdge(context, path, colour, width, scale) {
  for (const [style, pixels] of [
    [INK, width + 2],
    [colour, width],
  ]) {
    Object.assign(context, { strokeStyle: style, lineWidth: pixels / scale, lineJoin: "round" });
    context.stroke(path);
  }
}

function endTicks(geometry, scale) {
  const ticks = new Path2D();
  for (const path of paths(geometry).filter(({ length }) => length > 1)) {
    for (const [[x, y], next] of [
      [path[0], path[1]],
      [path.at(-1), path.at(-2)],
    ]) {
      const turn = Math.atan2(next[1] - y, next[0] - x);
      const [dx, dy] = [(-6 * Math.sin(turn)) / scale, (6 * Math.cos(turn)) / scale];
      ticks.moveTo(x - dx, y - dy);
      ticks.lineTo(x + dx, y + dy);
    }
  }
  return ticks;
}

function atScreenSize(context, { scale, degrees }, point, draw) {
  context.save();
  context.translate(...point);
  context.rotate((-degrees * Math.PI) / 180);
  context.scale(1 / scale, 1 / scale);
  draw();
  context.restore();
}

/** Above the corner that is highest on the screen, or the middle of an edge that is level. */
function labelPoint(geometry, { scale, degrees }) {
  if (!isArea(geometry) && geometry.coordinates.length === 2) return boxOf(geometry).middle;
  const [sin, cos] = [Math.sin, Math.cos].map((f) => f((degrees * Math.PI) / 180));
  const height = ([x, y]) => -(x * sin + y * cos) * scale;
  const points = paths(geometry).flat();
  const highest = points.reduce((a, b) => (height(b) > height(a) ? b : a));
  const level =
    points.length === 5 &&
    points.find((p) => p !== highest && p.join() !== highest.join() && height(highest) - height(p) < 1);
  return level ? highest.map((value, axis) => (value + level[axis]) / 2) : highest;
}

function label(context, item, { x, y }) {
  const letters = [...(item.name || item.classification || "")];
  const name = letters.length > MAX_LETTERS ? `${letters.slice(0, MAX_LETTERS).join("")}…` : letters.join("");
  const text = [EFFECTS[item.effect], name, sizeText(item.geometry, scene.slide.mpp)]
    .filter(Boolean)
    .join(" · ");
  Object.assign(context, { font: "500 12px Inter, sans-serif", textAlign: "center", fillStyle: `${INK}e6` });
  const width = context.measureText(text).width + 12;
  context.beginPath();
  context.roundRect(x - width / 2, y - 30, width, 20, 4);
  context.fill();
  context.fillStyle = "#fff";
  context.fillText(text, x, y - 16);
}

function handle(context, view, { at, moves }) {
  atScreenSize(context, view, at, () => {
    Object.assign(context, { fillStyle: "#fff", strokeStyle: INK, lineWidth: 1.5 });
    context.beginPath();
    if (moves) context.arc(0, 0, 7, 0, 2 * Math.PI);
    else context.rect(-3.5, -3.5, 7, 7);
    context.fill();
    context.stroke();
    if (moves) context.stroke(new Path2D("M-4 0H4M0 -4V4"));
  });
}

const meet = (a, b) => a.left <= b.right && a.right >= b.left && a.top <= b.bottom && a.bottom >= b.top;

const active = (item) => item === drawing.sketch || item.id === drawing.selected;

function itemsInSight(stage) {
  const [seen, { sketch }] = [stage.visibleBox(), drawing];
  const inSight = ({ geometry }) => meet(boxOf(geometry), seen);
  const settled = visibleItems().filter((item) => item.id !== sketch?.id && inSight(item));
  return sketch ? [...settled, sketch] : settled;
}

export function paintAnnotations(context, stage) {
  const view = stage.view();
  hatching.setTransform(new DOMMatrix().rotate(45 - view.degrees).scale(1 / view.scale));
  for (const item of itemsInSight(stage)) {
    const [outline, colour] = [outlineOf(item.geometry), colourOf(item)];
    if (item.effect === "exclude") {
      context.fillStyle = hatching;
      context.fill(outline, "evenodd");
    }
    strokeWithEdge(context, outline, colour, active(item) ? 2.5 : 1.5, view.scale);
    if (item.kind === "ruler")
      strokeWithEdge(context, endTicks(item.geometry, view.scale), colour, 1.5, view.scale);
  }
}

/**
 * Apart from the outlines, which an IHC pane warps and clips. There `onScreen(point, middle)` says
 * where a label's point has gone, given its annotation's middle too, or null to leave it out.
 */
export function paintLabels(context, stage, onScreen = (at) => stage.screenFromSlide().transformPoint(at)) {
  const [view, items] = [stage.view(), itemsInSight(stage)];
  const large = items.filter(({ geometry }) => {
    const { left, top, right, bottom } = boxOf(geometry);
    return Math.hypot(right - left, bottom - top) * view.scale >= LABEL_FROM_PX;
  });
  const labelled = new Set([...(large.length <= MAX_LABELS ? large : []), ...items.filter(active)]);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  for (const item of labelled) {
    const points = [labelPoint(item.geometry, view), boxOf(item.geometry).middle];
    const place = onScreen(...points.map(([x, y]) => ({ x, y })));
    if (place) label(context, item, place);
  }
}

/** Apart from the annotations, since nothing can be dragged on an IHC pane or in a saved picture. */
export function paintHandles(context, stage) {
  const [view, seen] = [stage.view(), stage.visibleBox()];
  if (drawing.tool) handle(context, view, { at: [view.x, view.y], moves: true });
  if (drawing.sketch) return;
  for (const one of shownHandles(stage)) {
    const [x, y] = one.at;
    if (meet({ left: x, top: y, right: x, bottom: y }, seen)) handle(context, view, one);
  }
}
