// A slide's patches as a grid: finding one under the cursor, and painting them all at once.

import { LooseCells } from "./loose-cells.mjs";

const OUTLINE_FROM_PX = 28;

/** "#rrggbb" as the opaque pixel of an ImageData viewed as Uint32. */
export function packColour(hex) {
  const rgb = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  return new Uint32Array(Uint8Array.of(...rgb, 255).buffer)[0];
}

/** Null where the patches' places are unknown. Other tools' patches may lie on no one lattice. */
export function cellsOf(xy, side) {
  if (!side) return null;
  return xy.every((value, at) => (value - xy[at % 2]) % side === 0)
    ? new Cells(xy, side)
    : new LooseCells(xy, side);
}

export class Cells {
  constructor(xy, side) {
    Object.assign(this, { xy, side, count: xy.length / 2, left: Infinity, top: Infinity });
    let [right, bottom] = [-Infinity, -Infinity];
    for (let at = 0; at < xy.length; at += 2) {
      this.left = Math.min(this.left, xy[at]);
      this.top = Math.min(this.top, xy[at + 1]);
      right = Math.max(right, xy[at] + side);
      bottom = Math.max(bottom, xy[at + 1] + side);
    }
    // A finer cell's side is no whole number of pixels.
    this.columns = Math.round((right - this.left) / side);
    this.rows = Math.round((bottom - this.top) / side);
    this.grid = new Int32Array(this.columns * this.rows).fill(-1);
    for (let patch = 0; patch < this.count; patch++) {
      const [column, row] = this.#cell(xy[2 * patch] + side / 2, xy[2 * patch + 1] + side / 2);
      this.grid[row * this.columns + column] = patch;
    }
  }

  /** The index of the patch at a level-0 point, or -1. */
  patchAt({ x, y }) {
    return this.#patch(...this.#cell(x, y));
  }

  corner(patch) {
    return { x: this.xy[2 * patch], y: this.xy[2 * patch + 1] };
  }

  /** A canvas with one pixel for each cell; `colourOf(patch)` is packed, and 0 leaves it clear. */
  picture(colourOf) {
    const image = new ImageData(this.columns, this.rows);
    const pixels = new Uint32Array(image.data.buffer);
    this.grid.forEach((patch, at) => {
      if (patch >= 0) pixels[at] = colourOf(patch);
    });
    const canvas = new OffscreenCanvas(this.columns, this.rows);
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }

  fill(context, stage, picture) {
    const { left, top, right, bottom } = this.#span(stage.visibleBox());
    if (left >= right || top >= bottom) return;
    this.#inCells(context);
    context.imageSmoothingEnabled = false;
    const part = [left, top, right - left, bottom - top];
    context.drawImage(picture, ...part, ...part);
  }

  /** Lines the inside of each region with its colour; `colourOf(patch)` is CSS, or null. */
  outline(context, stage, colourOf) {
    const cellPx = this.side * stage.view().scale;
    if (cellPx < OUTLINE_FROM_PX) return;
    const { left, top, right, bottom } = this.#span(stage.visibleBox());
    const width = Math.min(3, cellPx / 24) / cellPx;
    const colourAt = (column, row) => {
      const patch = this.#patch(column, row);
      return patch < 0 ? null : colourOf(patch);
    };
    this.#inCells(context);
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) {
        const colour = colourAt(column, row);
        if (!colour) continue;
        context.fillStyle = colour;
        if (colourAt(column, row - 1) !== colour) context.fillRect(column, row, 1, width);
        if (colourAt(column, row + 1) !== colour) context.fillRect(column, row + 1, 1, -width);
        if (colourAt(column - 1, row) !== colour) context.fillRect(column, row, width, 1);
        if (colourAt(column + 1, row) !== colour) context.fillRect(column + 1, row, -width, 1);
      }
    }
  }

  #inCells(context) {
    context.translate(this.left, this.top);
    context.scale(this.side, this.side);
  }

  #cell(x, y) {
    return [Math.floor((x - this.left) / this.side), Math.floor((y - this.top) / this.side)];
  }

  #patch(column, row) {
    const inside = column >= 0 && column < this.columns && row >= 0 && row < this.rows;
    return inside ? this.grid[row * this.columns + column] : -1;
  }

  #span(box) {
    const [left, top] = this.#cell(box.left, box.top);
    const [right, bottom] = this.#cell(box.right, box.bottom);
    return {
      left: Math.max(0, left),
      top: Math.max(0, top),
      right: Math.min(this.columns, right + 1),
      bottom: Math.min(this.rows, bottom + 1),
    };
  }
}
