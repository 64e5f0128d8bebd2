// The left panel: which slide, which overlay, and how it is drawn.

import { address } from "../api.mjs";
import { button, byId, fill, h, openDialog, redraw } from "../dom.mjs";
import { count, percent, stainOf } from "../format.mjs";
import { go, query } from "../route.mjs";
import { canEdit, onStudy } from "../study.mjs";
import { orderedSlides } from "../worklist/order.mjs";
import { activeName, isOffered, LAYERS } from "./layers.mjs";
import { change, onScene, scene } from "./scene.mjs";

const placeInList = () => orderedSlides().findIndex((slide) => slide.id === query().slide);

/** Passes over an IHC whose patient has an H&E in the list: it has no call, and opens beside that. */
function neighbour(by) {
  const slides = orderedSlides();
  const covered = ({ patient }) => patient && slides.some((one) => one.is_he && one.patient === patient);
  let place = placeInList() + by;
  while (slides[place] && !slides[place].is_he && covered(slides[place])) place += by;
  return slides[place];
}

export function stepSlide(by) {
  const slide = neighbour(by);
  if (slide) go(address("viewer", { slide: slide.id }));
}

export const chooseLayer = (layer) =>
  isOffered(layer) && change({ layer, hidden: false, cutoff: layer === scene.layer ? scene.cutoff : 0 });

function slideCard() {
  const { slide, tissue } = scene;
  const [place, total] = [placeInList(), orderedSlides().length];
  const facts = [
    stainOf(slide),
    slide.mpp ? `${slide.mpp.toFixed(2)} µm/px` : slide.version && "pixel size unknown",
    tissue && `${+tissue.area_mm2.toPrecision(tissue.area_mm2 < 100 ? 2 : 3)} mm²`,
  ];
  const step = (label, by) =>
    Object.assign(
      button(label, () => stepSlide(by)),
      { disabled: !neighbour(by) },
    );
  const ends = [-1, 1].map((by) => !neighbour(by));
  redraw(byId("slide-card"), [slide.id, slide.name, slide.patient, facts, place, total, ends], () => [
    h(
      "div.spread",
      {},
      h("h2", {}, place < 0 ? "Slide" : `Slide ${count(place + 1)} of ${count(total)}`),
      canEdit() && button("Details", () => openDialog("details", { slide: slide.id }), "link"),
    ),
    h("h1", {}, slide.name),
    slide.patient &&
      h("div", {}, /^patient/i.test(slide.patient) ? slide.patient : `Patient ${slide.patient}`),
    h(
      "div.quiet",
      {},
      facts.filter(Boolean).map((fact, place) => [place > 0 && " · ", h("span", {}, fact)]),
    ),
    h("div.actions", {}, step("‹ Previous", -1), step("Next ›", 1)),
  ]);
}

function layerList() {
  const offered = Object.keys(LAYERS).filter(isOffered);
  redraw(byId("layers"), [activeName(), scene.hidden, offered], () =>
    offered.map((name) => {
      const { title, key } = LAYERS[name];
      const ariaPressed = name === activeName();
      const off = ariaPressed && scene.hidden;
      const label = off ? h("span.hidden-layer", { title: "Hidden. C shows it again" }, title) : title;
      const onclick = () => chooseLayer(name);
      return h("button.row-button", { ariaPressed, onclick }, label, h("kbd", {}, key));
    }),
  );
}

function toggle(name, label, title) {
  const onchange = ({ target }) => change({ [name]: target.checked });
  const box = h("input.form-check-input", { type: "checkbox", checked: scene[name], onchange });
  return h("label.toggle", { title }, box, label);
}

export function startControls(showKeys) {
  const oninput = ({ target }) => change({ opacity: target.value / 100, hidden: false });
  const [slider, reading] = [h("input", { type: "range", oninput }), h("span.quiet")];
  const icc = toggle("icc", "Scanner's colour profile", "For display only; results do not change");
  fill(
    byId("opacity"),
    h("label.slider", {}, "Opacity", slider, reading),
    toggle("fade", "Fade when zoomed in", "From 5× to 10×, outlines take over so that cells show"),
  );
  const keys = h("button.row-button.quiet", { onclick: showKeys }, "Keys", h("kbd", {}, "?"));
  fill(byId("display-options"), icc, keys);
  const draw = () => {
    if (!scene.slide) return;
    slideCard();
    layerList();
    slider.value = 100 * scene.opacity;
    reading.textContent = percent(scene.opacity);
    icc.hidden = !scene.slide.has_icc;
  };
  onScene(draw);
  onStudy(draw);
}
