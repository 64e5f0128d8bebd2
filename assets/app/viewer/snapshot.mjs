// The view and its IHC as a PNG, with its scale bar and legend in a margin below it.

import { paintHandles } from "../annotations/paint.mjs";
import { byId, h } from "../dom.mjs";
import { percent } from "../format.mjs";
import { comparison } from "../ihc/comparison.mjs";
import { panes } from "../ihc/start.mjs";
import { fineNote, fineShown } from "./fine-cells.mjs";
import { activeLayer, activeName } from "./layers.mjs";
import { scene } from "./scene.mjs";

const [PAD, LINE, SWATCH, RAMP] = [14, 20, 12, 256];
const [INK, QUIET] = ["#1b1f26", "#565e6b"];
const TISSUE_KEYS = [
  ["#009e73", "Tissue"],
  ["#d55e00", "Pen or ink, left out"],
];

const blank = (width, height) => h("canvas", { width, height }).getContext("2d");

/** The tissue as its CSS filter shows it. By hand, since Safari's canvas has no filters. */
function greyed(canvas) {
  const amount = Number(/grayscale\((.+)\)/.exec(canvas.style.filter)?.[1] ?? 0);
  if (!amount) return canvas;
  const context = blank(canvas.width, canvas.height);
  context.drawImage(canvas, 0, 0);
  const image = context.getImageData(0, 0, canvas.width, canvas.height);
  const { data } = image;
  for (let at = 0; at < data.length; at += 4) {
    const grey = 0.2126 * data[at] + 0.7152 * data[at + 1] + 0.0722 * data[at + 2];
    for (let channel = at; channel < at + 3; channel++) data[channel] += amount * (grey - data[channel]);
  }
  context.putImageData(image, 0, 0);
  return context.canvas;
}

/** The margin's parts each have a `width`, and `draw` themselves on a line whose middle is y = 0. */
function words(context, text, colour = INK) {
  const draw = () => Object.assign(context, { fillStyle: colour }).fillText(text, 0, 0);
  return { width: context.measureText(text).width, draw };
}

function box(context, width, height, fillStyle) {
  const draw = () => Object.assign(context, { fillStyle }).fillRect(0, -height / 2, width, height);
  return { width, draw };
}

function joined(context, ...parts) {
  const gap = 6;
  const draw = () => parts.forEach((part) => (part.draw(), context.translate(part.width + gap, 0)));
  return { width: parts.reduce((sum, { width }) => sum + width + gap, gap), draw };
}

const sentence = (context, text, colour) => text.split(" ").map((word) => words(context, `${word} `, colour));

function scaleBar(context) {
  const [label, bar] = byId("scale-bar").children;
  const line = box(context, parseFloat(bar.style.width), 4, INK);
  return joined(context, line, words(context, label.textContent));
}

function colourBar(context, layer) {
  const { label } = layer.scale();
  const ramp = blank(RAMP, 1);
  Object.assign(ramp, { fillStyle: "#ccc" }).fillRect(0, 0, RAMP, 1);
  layer.colours.css.forEach((fillStyle, step) => Object.assign(ramp, { fillStyle }).fillRect(step, 0, 1, 1));
  const draw = () => {
    context.drawImage(ramp.canvas, 0, -SWATCH / 2, RAMP, SWATCH);
    context.fillStyle = INK;
    ["left", "center", "right"].forEach((textAlign, at) => {
      Object.assign(context, { textAlign }).fillText(label(at / 2), (RAMP * at) / 2, LINE - 3);
    });
  };
  const { cutoff } = scene;
  const [low, high] = layer.diverging ? [0.5 - cutoff / 2, 0.5 + cutoff / 2] : [0, cutoff];
  const range = layer.diverging ? `between ${label(low)} and ${label(high)}` : `under ${label(high)}`;
  const notes = [
    layer.note(),
    fineShown(layer) && fineNote(),
    cutoff > 0 && `Patches ${range} are not coloured.`,
    scene.map.summary.call?.unfamiliar && "This slide is unlike the training data: do not rely on this map.",
  ];
  return [
    [{ width: RAMP + PAD, draw, lines: 2 }, ...sentence(context, layer.heading())],
    sentence(context, notes.filter(Boolean).join(" "), QUIET),
  ];
}

function prototypeKeys() {
  const { model, map, isolated } = scene;
  const share = (index) => (map.summary.complete ? ` (${percent(map.summary.shares[index])})` : "");
  const keys = model.prototypes.map(({ name, colour }, index) => [colour, name + share(index)]);
  return isolated == null ? keys : [keys[isolated]];
}

/** The name of the layer that is being drawn, or null. */
export const shownLayer = () => (!scene.hidden && activeLayer().ready() ? activeName() : null);

const shownPanes = () => panes.filter(({ section }) => section);

function paragraphs(context) {
  const [shown, { slide, model, map }] = [shownLayer(), scene];
  const keys = shown === "tissue" ? TISSUE_KEYS : shown === "prototypes" ? prototypeKeys() : [];
  const key = ([colour, text]) => joined(context, box(context, SWATCH, SWATCH, colour), words(context, text));
  const fromModel = shown && shown !== "tissue";
  const facts = [
    slide.name,
    !byId("blend").hidden && `With ${comparison.shown[0].stain}, aligned to it`,
    ...shownPanes().flatMap(({ caption, note }) => [`Right: ${caption.textContent}`, note.textContent]),
    fromModel && `${model.name}, revision ${model.revision}${model.synthetic ? " (synthetic)" : ""}`,
    fromModel && !map.summary.complete && "Analysis unfinished",
    "For research use, not diagnosis",
  ];
  return [
    [scaleBar(context), ...sentence(context, facts.filter(Boolean).join(" · "), QUIET)],
    keys.map(key),
    ...(shown && activeLayer().colours ? colourBar(context, activeLayer()) : []),
  ].filter((parts) => parts.length);
}

/** Wraps the parts into lines: where each one goes, and the height of them all. */
function flow(paragraphs, width) {
  const placed = [];
  let top = PAD / 2;
  for (const parts of paragraphs) {
    let [x, lines] = [PAD, 1];
    for (const part of parts) {
      if (x > PAD && x + part.width > width - PAD) [x, top, lines] = [PAD, top + lines * LINE, 1];
      placed.push([part, x, top + LINE / 2]);
      [x, lines] = [x + part.width, Math.max(lines, part.lines ?? 1)];
    }
    top += lines * LINE + 2;
  }
  return { placed, height: top + PAD / 2 };
}

/** One stage's tissue and overlay, in its place on the screen. */
function copy(context, host, origin) {
  const place = host.getBoundingClientRect();
  const [left, top, width, height] = [place.x - origin.x, place.y - origin.y, place.width, place.height].map(
    (length) => Math.round(length * devicePixelRatio),
  );
  const whole = blank(width, height);
  whole.fillStyle = getComputedStyle(host).backgroundColor;
  whole.fillRect(0, 0, width, height);
  for (const canvas of host.querySelectorAll("canvas")) whole.drawImage(greyed(canvas), 0, 0, width, height);
  if (host.style.clipPath) whole.clearRect(0, 0, width * comparison.amount, height);
  context.globalAlpha = host.style.opacity || 1;
  context.drawImage(whole.canvas, left, top);
  context.globalAlpha = 1;
}

export function snapshot(stage) {
  const others = [byId("blend"), ...shownPanes().map((pane) => pane.stage.host)].filter((one) => !one.hidden);
  const origin = stage.host.getBoundingClientRect();
  const across = (others.at(-1) ?? stage.host).getBoundingClientRect().right - origin.left;
  const [width, height] = [across, origin.height].map((length) => Math.round(length * devicePixelRatio));
  const context = blank(width, height);
  const type = { font: "13px Inter, system-ui, sans-serif", textBaseline: "middle" };
  const margin = flow(paragraphs(Object.assign(context, type)), across);
  // Resizing a canvas resets its font.
  context.canvas.height += Math.ceil(margin.height * devicePixelRatio);
  Object.assign(context, type, { fillStyle: "#fff" }).fillRect(0, 0, width, context.canvas.height);
  stage.repaint(stage.painters.filter((painter) => painter !== paintHandles));
  for (const host of [stage.host, ...others]) copy(context, host, origin);
  stage.repaint();
  context.translate(0, height);
  context.scale(devicePixelRatio, devicePixelRatio);
  for (const [part, x, y] of margin.placed) {
    context.save();
    context.translate(x, y);
    part.draw();
    context.restore();
  }
  return new Promise((done) => context.canvas.toBlob(done));
}
