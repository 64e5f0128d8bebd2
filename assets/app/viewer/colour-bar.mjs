// The colour bar of a heatmap, and the threshold under which its patches are hidden.

import { byId, fill, h, redraw } from "../dom.mjs";
import { finePanel } from "./fine.mjs";
import { activeLayer } from "./layers.mjs";
import { change, onScene, scene } from "./scene.mjs";

export function startColourBar() {
  const host = byId("colour-bar");
  const oninput = ({ target }) => change({ cutoff: target.value / 100 });
  const [bar, reading, slider] = [h("div"), h("span"), h("input", { type: "range", max: 99, oninput })];
  const [own, name] = [h("div"), h("span")];
  fill(host, bar, own, h("label.cutoff", {}, name, slider, reading), finePanel);
  onScene(() => {
    const layer = activeLayer();
    host.hidden = !layer.colours || scene.hidden || !layer.ready();
    if (host.hidden) return;
    const { label } = layer.scale();
    const ticks = [0, 0.5, 1].map(label);
    redraw(bar, [layer.heading(), layer.note(), ticks], () => [
      h("b", {}, layer.heading()),
      h("div.ramp", { style: { backgroundImage: layer.colours.gradient } }),
      h(
        "div.spread",
        {},
        ticks.map((tick) => h("span", {}, tick)),
      ),
      h("p.quiet", {}, layer.note()),
    ]);
    redraw(own, layer.title, () => layer.control?.());
    name.textContent = layer.cutoffName ?? "Threshold";
    const { cutoff } = scene;
    const kept = layer.diverging
      ? `≤ ${label(0.5 - cutoff / 2)}, ≥ ${label(0.5 + cutoff / 2)}`
      : `≥ ${label(cutoff)}`;
    slider.value = 100 * cutoff;
    reading.textContent = cutoff ? kept : "all shown";
  });
}
