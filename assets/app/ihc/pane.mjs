// One IHC section beside the H&E, showing the same place in the same way up.

import { paintAnnotations, paintLabels } from "../annotations/paint.mjs";
import { h } from "../dom.mjs";
import { paintLayer, paintMark } from "../viewer/layers.mjs";
import { Stage } from "../viewer/stage.mjs";
import { isUsable } from "./alignment.mjs";
import { comparison, paintPoints } from "./comparison.mjs";

export const PLACE_NOTES = {
  check: "This fragment's alignment is doubtful: compare a landmark",
  unreliable: "This fragment could not be aligned: the views do not correspond",
  unmatched: "This fragment of the H&E is not on this section",
};

/** The H&E's drawings, for a stage on which `seen` stands for the H&E. Grey would hide the stain. */
export function paintTransferred(context, seen) {
  for (const painter of [comparison.overlay && paintLayer, paintMark, paintAnnotations].filter(Boolean)) {
    context.save();
    painter(context, { ...seen, setGrey() {} });
    context.restore();
  }
}

export class Pane {
  /** An entry of `comparison.shown`, or null. */
  section = null;
  caption = h("div.floating.caption");
  note = h("div.floating.place-note", { role: "status" });

  constructor(main) {
    const host = h("div.pane-stage");
    this.main = main;
    this.element = h("div.pane", { hidden: true }, host, this.caption, this.note);
    this.stage = new Stage(host);
    this.stage.painters.push((context) => this.#paint(context));
  }

  get linked() {
    const { section, stage, main } = this;
    return Boolean(section && stage.slide && main.slide && isUsable(section.verdict) && !comparison.points);
  }

  async show(section) {
    const before = this.section;
    this.section = section;
    this.element.hidden = !section;
    if (!section) return this.stage.close();
    this.caption.textContent = `${section.stain} · ${section.name}`;
    if (before?.slide !== section.slide) await this.stage.open(section.slide, { icc: true });
    if (this.section !== section || !this.stage.slide) return;
    if (this.linked) return this.follow();
    this.#say(
      comparison.points
        ? ""
        : (section.problem ?? (section.verdict ? "Not aligned: nothing is transferred" : "Aligning…")),
    );
    this.stage.repaint();
  }

  follow() {
    if (!this.linked) return;
    const [view, { transform }] = [this.main.view(), this.section];
    const index = (this.fragment = transform.fragmentAt(view));
    const { mirrored, degrees } = transform.pose(index);
    const { x, y } = transform.toIhc(view);
    this.stage.osd.viewport.setFlip(mirrored);
    const turn = (mirrored ? -view.degrees : view.degrees) - degrees;
    this.stage.setView({ x, y, scale: view.scale / this.#stretch(index), degrees: turn }, true);
    this.#say(PLACE_NOTES[transform.verdicts[index]] ?? "");
  }

  /** Moves the H&E after this pane. Returns whether the centre has a counterpart there. */
  lead() {
    if (!this.linked) return false;
    const [view, { transform }] = [this.stage.view(), this.section];
    const found = transform.toHe(view);
    if (found) this.fragment = transform.fragmentAt(found);
    const { x, y } = found ?? transform.back(view, this.fragment);
    this.main.setView({ x, y, scale: view.scale * this.#stretch(this.fragment) }, true);
    this.#say(
      found ? (PLACE_NOTES[transform.verdicts[this.fragment]] ?? "") : "This place is not on the H&E",
    );
    return Boolean(found);
  }

  /** Null where the point may not be transferred. */
  fromHe(point) {
    const { transform } = this.section;
    return isUsable(transform.verdicts[transform.fragmentAt(point)]) ? transform.toIhc(point) : null;
  }

  /** Both panes show the same microns on a screen pixel, even if a section has shrunk. */
  #stretch(index) {
    const [he, ihc] = [this.main.slide.mpp, this.section.slide.mpp];
    return he && ihc ? he / ihc : this.section.transform.pose(index).stretch;
  }

  #say(text) {
    this.note.hidden = !text;
    if (this.note.textContent !== text) this.note.textContent = text;
  }

  #paint(context) {
    if (comparison.points && this.section === comparison.shown[0]) paintPoints(context, this.stage, "ihc");
    if (!this.linked) return;
    const { main, stage } = this;
    const [{ transform }, view] = [this.section, main.view()];
    const reach = stage.size[0] / view.scale / 4;
    transform.verdicts.forEach((verdict, index) => {
      if (!isUsable(verdict)) return;
      const { path, centre, radius } = transform.outline(index);
      const close = index === transform.fragmentAt(view) && reach < radius;
      const affine = transform.affineAround(close ? view : centre, close ? reach : radius, index);
      const corners = stage.corners().map((corner) => affine.inverse().transformPoint(corner));
      const [xs, ys] = [corners.map(({ x }) => x), corners.map(({ y }) => y)];
      const box = {
        left: Math.min(...xs),
        top: Math.min(...ys),
        right: Math.max(...xs),
        bottom: Math.max(...ys),
      };
      context.save();
      context.transform(affine.a, affine.b, affine.c, affine.d, affine.e, affine.f);
      if (transform.verdicts.length > 1) context.clip(path);
      paintTransferred(context, {
        slide: main.slide,
        size: main.size,
        view: () => view,
        visibleBox: () => box,
      });
      context.restore();
    });
    paintLabels(context, main, (point, middle) => {
      const anchor = [point, middle].find((place) => transform.carries(place));
      if (!anchor) return null;
      return stage.screenFromSlide().transformPoint(transform.toIhc(point, transform.fragmentAt(anchor)));
    });
  }
}
