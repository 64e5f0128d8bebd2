// Patches that lie anywhere, and may overlap. It offers what `Cells` does.

const PICTURE_PX = 3000;
const OUTLINE_FROM_PX = 28;

const css = (packed) => {
  const [r, g, b, a] = new Uint8Array(Uint32Array.of(packed).buffer);
  return `rgb(${r} ${g} ${b} / ${a / 255})`;
};

export class LooseCells {
  constructor(xy, side) {
    const [xs, ys] = [0, 1].map((axis) => xy.filter((_, at) => at % 2 === axis).sort());
    Object.assign(this, { xy, side, count: xy.length / 2, left: xs[0], top: ys[0] });
    this.width = xs.at(-1) + side - this.left;
    this.height = ys.at(-1) + side - this.top;
    this.scale = Math.min(PICTURE_PX / Math.max(this.width, this.height), 16 / side);
  }

  corner(patch) {
    return { x: this.xy[2 * patch], y: this.xy[2 * patch + 1] };
  }

  /** Of overlapping patches, the one that is painted last. */
  patchAt({ x, y }) {
    return this.#within({ left: x, top: y, right: x, bottom: y }).at(-1) ?? -1;
  }

  picture(colourOf) {
    const { left, top, side, scale } = this;
    const canvas = new OffscreenCanvas(Math.ceil(this.width * scale), Math.ceil(this.height * scale));
    const pixels = new Uint32Array(canvas.width * canvas.height);
    for (let patch = 0; patch < this.count; patch++) {
      const [colour, { x, y }] = [colourOf(patch), this.corner(patch)];
      const [x0, x1, y0, y1] = [x - left, x - left + side, y - top, y - top + side].map((at) =>
        Math.round(at * scale),
      );
      for (let row = y0; colour && row < y1; row++)
        pixels.fill(colour, row * canvas.width + x0, row * canvas.width + x1);
    }
    canvas
      .getContext("2d")
      .putImageData(new ImageData(new Uint8ClampedArray(pixels.buffer), canvas.width), 0, 0);
    return { canvas, colourOf };
  }

  /** The picture serves until its pixels would show; from there each patch is drawn exactly. */
  fill(context, stage, { canvas, colourOf }) {
    if (stage.view().scale < 2 * this.scale) {
      return context.drawImage(
        canvas,
        this.left,
        this.top,
        canvas.width / this.scale,
        canvas.height / this.scale,
      );
    }
    for (const patch of this.#within(stage.visibleBox())) {
      const [colour, { x, y }] = [colourOf(patch), this.corner(patch)];
      if (!colour) continue;
      context.fillStyle = css(colour);
      context.clearRect(x, y, this.side, this.side);
      context.fillRect(x, y, this.side, this.side);
    }
  }

  outline(context, stage, colourOf) {
    const { scale } = stage.view();
    if (this.side * scale < OUTLINE_FROM_PX) return;
    const width = (context.lineWidth = Math.min(3 / scale, this.side / 24));
    for (const patch of this.#within(stage.visibleBox())) {
      const [colour, { x, y }] = [colourOf(patch), this.corner(patch)];
      context.strokeStyle = colour ?? "transparent";
      context.strokeRect(x + width / 2, y + width / 2, this.side - width, this.side - width);
    }
  }

  #within({ left, top, right, bottom }) {
    const { xy, side } = this;
    const found = [];
    for (let at = 0; at < xy.length; at += 2) {
      if (xy[at] <= right && xy[at] + side > left && xy[at + 1] <= bottom && xy[at + 1] + side > top)
        found.push(at / 2);
    }
    return found;
  }
}
