// The viewer's keys, and the list of them.

import { annotationKeys } from "../annotations/start.mjs";
import { button, h } from "../dom.mjs";
import { sectionKeys } from "../ihc/start.mjs";
import { page } from "../route.mjs";
import { chooseLayer, stepSlide } from "./controls.mjs";
import { fineKeys } from "./fine.mjs";
import { presets, rotateBy, useObjective } from "./instruments.mjs";
import { LAYERS } from "./layers.mjs";
import { reviewKeys } from "./review.mjs";
import { change, scene } from "./scene.mjs";
import { viewKeys } from "./views.mjs";
import { setWide, wideKeys } from "./wide.mjs";

const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

const WITHOUT_IMAGE = [..."yxu789mnbv?", "pagedown", "pageup"];

/** Nobody should give a verdict that they cannot see. */
const withPanels = ([label, text, keys, act]) => [label, text, keys, (key) => (setWide(false), act(key))];

function bindings(stage, showKeys) {
  const pan = (key, { shiftKey }) => stage.nudge(...ARROWS[key].map((d) => d * (shiftKey ? 0.8 : 0.15)));
  const zoom = (key) => stage.setView({ scale: stage.view(false).scale * (key === "-" ? 1 / 1.5 : 1.5) });
  return [
    ["Arrows", "Pan; with Shift, by a whole field", Object.keys(ARROWS), pan],
    ["+ −", "Zoom", ["+", "=", "-"], zoom],
    ["0", "Whole slide", ["0"], () => stage.fit()],
    ["1–6", "1×, 2×, 5×, 10×, 20×, 40×", [..."123456"], (key) => useObjective(stage, presets()[key - 1][1])],
    ["R", "Turn by 90°; with Shift, back", ["r"], (_, { shiftKey }) => rotateBy(stage, shiftKey ? -90 : 90)],
    ["C", "Hide or show the overlay", ["c"], () => change({ hidden: !scene.hidden })],
    ...Object.entries(LAYERS).map(([name, { title, key }]) => {
      return [key, `Overlay: ${title}`, [key.toLowerCase()], () => chooseLayer(name)];
    }),
    ...fineKeys(),
    ...annotationKeys(stage),
    ...reviewKeys().map(withPanels),
    ...viewKeys(),
    ...sectionKeys(),
    ...wideKeys(),
    ["Esc", "Show all prototypes", ["escape"], () => change({ isolated: null, marked: null })],
    ["N", "Next slide", ["n", "pagedown"], () => stepSlide(1)],
    ["B", "Previous slide", ["b", "pageup"], () => stepSlide(-1)],
    ["?", "This list", ["?"], showKeys],
  ];
}

function isTyping({ target, key }) {
  if (target.matches("input[type=range]")) return key.startsWith("Arrow");
  return target.matches("input:not([type=checkbox]), textarea, select");
}

/** Returns the function that shows the list. */
export function startKeys(stage) {
  const list = h("dialog.keys", { ariaLabel: "Keys" });
  const showKeys = () => list.showModal();
  const all = bindings(stage, showKeys);
  list.append(
    h(
      "div.spread",
      {},
      h("h2", {}, "Keys"),
      button("Close", () => list.close()),
    ),
    h(
      "dl",
      {},
      all.map(([label, meaning]) => [h("dt", {}, h("kbd", {}, label)), h("dd", {}, meaning)]),
    ),
    h(
      "p.quiet",
      {},
      "Drag to pan. The wheel zooms at the cursor. Click a patch to see others of its prototype.",
    ),
  );
  document.body.append(list);
  // After a drag, the arrows should pan again. Whoever tabs to a slider keeps them.
  addEventListener("pointerup", ({ target }) => target.type === "range" && setTimeout(() => target.blur()));
  addEventListener("keydown", (event) => {
    const busy = isTyping(event) || document.querySelector(".modal, dialog[open]");
    if (busy || event.defaultPrevented || page() !== "viewer" || !scene.slide) return;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key.toLowerCase();
    const action = all.find(([, , keys]) => keys.includes(key))?.[3];
    // A slide that has no image can still be reviewed and left.
    if (!action || !(stage.slide || WITHOUT_IMAGE.includes(key))) return;
    event.preventDefault();
    action(key, event);
  });
  return showKeys;
}
