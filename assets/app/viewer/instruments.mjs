// What floats over the slide: objectives, rotation, overview, scale bar and tooltip.

import { thumbnailUrl } from "../api.mjs";
import { byId, fill, h, redraw } from "../dom.mjs";
import { count, length } from "../format.mjs";
import { describePatch } from "./layers.mjs";
import { onScene, scene } from "./scene.mjs";

const OBJECTIVES = [1, 2, 5, 10, 20, 40];
const RATIOS = [32, 16, 8, 4, 2, 1];
// By convention a 10× objective shows 1 µm on each screen pixel.
const MICRONS_AT_1X = 10;
const SCALE_BAR_PX = 150;
const OVERVIEW_PX = 170;

/** Without a pixel size there is no magnification, only a ratio of pixels. */
export const presets = () =>
  scene.slide.mpp
    ? OBJECTIVES.map((power) => [`${power}×`, (power * scene.slide.mpp) / MICRONS_AT_1X])
    : RATIOS.map((ratio) => [`1:${ratio}`, 1 / ratio]);

/** From the whole slide, whose middle is often glass, an objective goes to the nearest tissue. */
export function useObjective(stage, scale) {
  const [cells, view] = [scene.map?.cells, stage.view(false)];
  if (!(cells && stage.showsAll() && scale > view.scale) || cells.patchAt(view) >= 0)
    return stage.setView({ scale });
  const centres = Array.from({ length: cells.count }, (_, patch) => cells.corner(patch));
  const away = ({ x, y }) => Math.hypot(x - view.x, y - view.y);
  const { x, y } = centres.reduce((one, other) => (away(one) <= away(other) ? one : other));
  stage.setView({ scale, x: x + cells.side / 2, y: y + cells.side / 2 });
}

export const rotateBy = (stage, degrees) => stage.setView({ degrees: stage.view(false).degrees + degrees });

function toolbar(stage) {
  const tool = (label, title, onclick) => h("button", { title, onclick }, label);
  const objectives = h("span");
  const now = h("span.reading", { title: "Present magnification" });
  const oninput = ({ target }) => stage.setView({ degrees: +target.value }, true);
  const dial = h("input", { type: "range", min: -180, max: 180, ariaLabel: "Rotation", oninput });
  const angle = tool("", "Turn upright", () => stage.setView({ degrees: 0 }));
  angle.className = "reading";
  const turn = tool("⟳", "Turn by 90° (R)", () => rotateBy(stage, 90));
  const fit = tool("Fit", "Whole slide (0)", () => stage.fit());
  fill(byId("toolbar"), fit, objectives, now, h("span.divider"), turn, dial, angle);
  return () => {
    const { scale, degrees } = stage.view();
    const active = presets().findIndex(([, preset]) => Math.abs(preset / scale - 1) < 0.02);
    redraw(objectives, [presets(), active], () =>
      presets().map(([label, preset], place) => {
        const element = tool(label, `Key ${place + 1}`, () => useObjective(stage, preset));
        return Object.assign(element, { ariaPressed: place === active });
      }),
    );
    const { mpp } = scene.slide;
    now.textContent = mpp ? `${+((scale * MICRONS_AT_1X) / mpp).toPrecision(2)}×` : "";
    const turned = Math.round(((((degrees + 179.5) % 360) + 360) % 360) - 179.5) + 0;
    if (!dial.matches(":active")) dial.value = turned;
    redraw(angle, turned, () => `${turned}°`);
  };
}

function scaleBar(stage) {
  const [label, bar] = [h("span"), h("div")];
  fill(byId("scale-bar"), label, bar);
  return () => {
    const { mpp } = scene.slide;
    const unitsPerPx = (mpp ?? 1) / stage.view().scale;
    const most = unitsPerPx * SCALE_BAR_PX;
    const power = 10 ** Math.floor(Math.log10(most));
    const size = power * [5, 2, 1].find((step) => step * power <= most);
    label.textContent = mpp ? length(size) : `${count(size)} px`;
    bar.style.width = `${size / unitsPerPx}px`;
  };
}

/** The glass along a thumbnail's top edge, so that the slide has no visible border. */
function glassColour(image) {
  const context = new OffscreenCanvas(31, 1).getContext("2d");
  context.drawImage(image, 0, 0, image.naturalWidth, 2, 0, 0, 31, 1);
  const { data } = context.getImageData(0, 0, 31, 1);
  const median = (channel) => data.filter((_, at) => at % 4 === channel).sort()[15];
  const colour = [0, 1, 2].map(median);
  return Math.max(...colour) - Math.min(...colour) < 16 ? `rgb(${colour})` : "";
}

function overview(stage) {
  const host = byId("overview");
  const [image, canvas] = [h("img", { alt: "Whole slide", draggable: false }), h("canvas")];
  let scale = 1;
  fill(host, image, canvas);
  image.onload = () => (stage.host.style.background = glassColour(image));
  host.onpointerdown = host.onpointermove = (event) => {
    if (event.buttons !== 1 || !stage.slide) return;
    if (event.type === "pointerdown") host.setPointerCapture(event.pointerId);
    else if (!host.hasPointerCapture(event.pointerId)) return;
    const { left, top, width, height } = image.getBoundingClientRect();
    const within = (at, most) => Math.max(0, Math.min(most, at)) / scale;
    const { bounds } = stage.slide;
    const x = bounds.left + within(event.clientX - left, width);
    stage.setView({ x, y: bounds.top + within(event.clientY - top, height) }, true);
  };
  return () => {
    const { left, top, right, bottom } = stage.slide.bounds;
    scale = OVERVIEW_PX / Math.max(right - left, bottom - top);
    const [width, height] = [right - left, bottom - top].map((side) => Math.ceil(side * scale));
    const source = thumbnailUrl(stage.slide);
    if (image.getAttribute("src") !== source) Object.assign(image, { src: source, width, height });
    Object.assign(canvas, { width: 2 * width, height: 2 * height });
    const context = canvas.getContext("2d");
    context.setTransform(2 * scale, 0, 0, 2 * scale, -2 * scale * left, -2 * scale * top);
    for (const { x, y } of stage.corners()) context.lineTo(x, y);
    context.closePath();
    Object.assign(context, { strokeStyle: "#1467d2", lineWidth: 2 / scale });
    context.stroke();
  };
}

function tooltip(stage) {
  const element = byId("tooltip");
  let pointer = null;
  const draw = () => {
    const { map } = scene;
    const wanted = pointer && map?.cells && stage.slide && !scene.hidden && scene.layer !== "none";
    const patch = wanted ? map.cells.patchAt(stage.toSlide(pointer)) : -1;
    element.hidden = patch < 0;
    if (element.hidden) return;
    fill(element, describePatch(patch, stage.toSlide(pointer)));
    const place = (at, size, room) => (at + size + 24 > room ? Math.max(0, at - size - 12) : at + 16);
    const x = place(pointer.x, element.offsetWidth, stage.size[0]);
    element.style.translate = `${x}px ${place(pointer.y, element.offsetHeight, stage.size[1])}px`;
  };
  const track = (event) => {
    const { left, top } = stage.host.getBoundingClientRect();
    const gone = event.type === "pointerleave" || event.buttons;
    pointer = gone ? null : { x: event.clientX - left, y: event.clientY - top };
    draw();
  };
  stage.host.addEventListener("pointermove", track, { capture: true });
  stage.host.addEventListener("pointerleave", track);
  return draw;
}

export function startInstruments(stage) {
  const updates = [toolbar, scaleBar, overview, tooltip].map((create) => create(stage));
  const update = () => stage.slide && scene.slide && updates.forEach((draw) => draw());
  stage.addEventListener("move", update);
  onScene(update);
}
