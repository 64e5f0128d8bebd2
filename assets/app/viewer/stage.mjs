// One slide on screen, with a canvas above it. Callers speak only of level-0 pixels.

import { h } from "../dom.mjs";
import { tileSource } from "./tiles.mjs";

const FIT_MARGIN = 0.92;

/** Emits "move" on every frame, "rest" once still, "pick" on a click and "unreadable". */
export class Stage extends EventTarget {
  slide = null;
  /** Functions (context, stage) that draw in level-0 pixels. */
  painters = [];
  #canvas = h("canvas.overlay");
  #turn = 0;

  constructor(host) {
    super();
    this.host = host;
    const gestures = { clickToZoom: false, dblClickToZoom: true, flickEnabled: false };
    this.osd = OpenSeadragon({
      element: host,
      drawer: "canvas",
      showNavigationControl: false,
      animationTime: 0.35,
      springStiffness: 8,
      zoomPerScroll: 1.3,
      gestureSettingsMouse: gestures,
      immediateRender: true,
      maxImageCacheCount: 1200,
      maxTilesPerFrame: 16,
      imageLoaderLimit: 12,
      // Stored levels are often 4× apart, and the default would show one of them enlarged 2×.
      minPixelRatio: 0.35,
      maxZoomPixelRatio: 8,
      minZoomImageRatio: 0.4,
      visibilityRatio: 0.1,
      // Its own resizing comes a frame late, and would rescale a view that was set in between.
      autoResize: false,
      // A slide with no pyramid is read whole for its first overview.
      timeout: 600_000,
    });
    this.osd.canvas.append(this.#canvas);
    new ResizeObserver(() => this.#resized()).observe(host);
    this.osd.addHandler("update-viewport", () => this.#moved());
    this.osd.addHandler("animation-finish", () => this.#emit("rest"));
    this.osd.addHandler("canvas-click", ({ quick, position }) => {
      // OpenSeadragon has mirrored the position already.
      const x = this.osd.viewport.getFlip() ? this.size[0] - position.x : position.x;
      if (quick && this.slide) this.#emit("pick", this.toSlide({ x, y: position.y }));
    });
    this.osd.addHandler("canvas-key", (event) => (event.preventDefaultAction = true));
  }

  async open(slide, { view, icc }) {
    this.close();
    const turn = this.#turn;
    const onUnreadable = (message) => turn === this.#turn && this.#emit("unreadable", message);
    const { item } = await new Promise((success, error) => {
      this.osd.addTiledImage({ tileSource: tileSource(slide, { icc, onUnreadable }), success, error });
    });
    if (turn !== this.#turn) return this.osd.world.removeItem(item);
    this.#resized();
    this.slide = slide;
    if (view) this.setView(view, true);
    else this.fit(true, 0);
  }

  close() {
    this.#turn++;
    this.slide = null;
    this.osd.imageLoader.clear();
    this.osd.world.removeAll();
    this.repaint();
  }

  get size() {
    return [this.host.clientWidth || 1, this.host.clientHeight || 1];
  }

  /** The centre, screen pixels per slide pixel, and degrees clockwise; now, or once at rest. */
  view(current = true) {
    const { viewport } = this.osd;
    const { x, y } = viewport.getCenter(current).times(this.slide.width);
    const scale = (viewport.getZoom(current) * viewport.getContainerSize().x) / this.slide.width;
    return { x, y, scale, degrees: viewport.getRotation(current) };
  }

  setView(changes, immediately = false) {
    const { viewport } = this.osd;
    const { x, y, scale, degrees } = { ...this.view(false), ...changes };
    const zoom = (scale * this.slide.width) / viewport.getContainerSize().x;
    if ("degrees" in changes) viewport.setRotation(degrees, immediately);
    viewport.zoomTo(Math.min(zoom, viewport.getMaxZoom()), null, immediately);
    viewport.panTo(new OpenSeadragon.Point(x, y).divide(this.slide.width), immediately);
    this.osd.forceRedraw();
    if (immediately) this.#emit("rest");
  }

  /** Frames the scanned area, which may be a small part of the file's canvas. */
  fit(immediately = false, degrees = this.view(false).degrees) {
    const { left, top, right, bottom } = this.slide.bounds;
    const [cos, sin] = [Math.cos, Math.sin].map((f) => Math.abs(f((degrees * Math.PI) / 180)));
    const [width, height] = [right - left, bottom - top];
    const [across, down] = [width * cos + height * sin, width * sin + height * cos];
    const scale = FIT_MARGIN * Math.min(this.size[0] / across, this.size[1] / down);
    this.setView({ x: (left + right) / 2, y: (top + bottom) / 2, scale, degrees }, immediately);
  }

  /** Moves by a part of the screen's height, along the screen's axes. */
  nudge(right, down) {
    const { x, y, scale, degrees } = this.view(false);
    const step = new DOMMatrix().rotate(-degrees).transformPoint({ x: right, y: down });
    const reach = this.size[1] / scale;
    this.setView({ x: x + step.x * reach, y: y + step.y * reach });
    this.osd.viewport.applyConstraints();
  }

  screenFromSlide() {
    const { x, y, scale, degrees } = this.view();
    const centre = this.osd.viewport.getContainerSize().divide(2);
    const flip = this.osd.viewport.getFlip() ? -1 : 1;
    return new DOMMatrix()
      .translate(centre.x, centre.y)
      .scale(flip, 1)
      .rotate(degrees)
      .scale(scale)
      .translate(-x, -y);
  }

  toSlide({ x, y }) {
    return this.screenFromSlide().inverse().transformPoint({ x, y });
  }

  corners() {
    const [width, height] = this.size;
    const points = [
      [0, 0],
      [width, 0],
      [width, height],
      [0, height],
    ];
    return points.map(([x, y]) => this.toSlide({ x, y }));
  }

  visibleBox() {
    const corners = this.corners();
    const [xs, ys] = [corners.map(({ x }) => x), corners.map(({ y }) => y)];
    const [left, top] = [xs, ys].map((values) => Math.floor(Math.min(...values)));
    const [right, bottom] = [xs, ys].map((values) => Math.ceil(Math.max(...values)));
    return { left, top, right, bottom };
  }

  showsAll() {
    const [seen, { left, top, right, bottom }] = [this.visibleBox(), this.slide.bounds];
    return seen.left <= left && seen.top <= top && seen.right >= right && seen.bottom >= bottom;
  }

  /** A slide that was wholly in sight before `resize` is fitted to its new room. */
  keepingWhole(resize) {
    const whole = this.slide && this.showsAll();
    resize();
    this.#resized();
    if (whole) this.fit();
  }

  /** 0 is the stain's own colour, 1 is grey: colours drawn over grey keep their hue. */
  setGrey(amount) {
    this.osd.drawer.canvas.style.filter = amount > 0.005 ? `grayscale(${amount.toFixed(2)})` : "";
  }

  repaint(painters = this.painters) {
    const canvas = this.#canvas;
    const [width, height] = this.size.map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.reset();
    if (!this.slide) return;
    context.setTransform(new DOMMatrix().scale(devicePixelRatio).multiply(this.screenFromSlide()));
    for (const painter of painters) {
      context.save();
      painter(context, this);
      context.restore();
    }
  }

  /** Keeps the centre and the magnification. */
  #resized() {
    const size = new OpenSeadragon.Point(...this.size);
    if (size.equals(this.osd.viewport.getContainerSize())) return;
    const view = this.slide && this.view(false);
    this.osd.viewport.resize(size, true);
    if (view) this.setView(view, true);
  }

  #moved() {
    this.repaint();
    if (this.slide) this.#emit("move");
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
