// A stored registration, evaluated in the browser as `core/ihc/transform.py` does.

const INVERSE_ROUNDS = 40;
const MARGIN_CELLS = 6;
const clamp = (value, most) => Math.max(0, Math.min(most, value));

export const isUsable = (verdict) => verdict === "good" || verdict === "check";

export class Alignment {
  #outlines = new Map();

  constructor({ summary, shapes, ihc_from_he: maps, fragment, to_tissue: toTissue, displacement }) {
    Object.assign(this, summary, { fragment, toTissue, displacement });
    [this.rows, this.columns] = shapes.fragment;
    [this.fieldRows, this.fieldColumns] = shapes.displacement;
    this.affines = this.verdicts.map((_, index) => {
      const [a, c, e, b, d, f] = maps.slice(6 * index);
      return new DOMMatrix([a, b, c, d, e, f]);
    });
  }

  fragmentAt(point) {
    return this.fragment[this.#cell(point)];
  }

  /** Whether drawings are transferred here: with several fragments, only near a usable one. */
  carries(point) {
    const near = this.verdicts.length === 1 || this.toTissue[this.#cell(point)] <= MARGIN_CELLS;
    return near && isUsable(this.verdicts[this.fragmentAt(point)]);
  }

  toIhc(point, index = this.fragmentAt(point)) {
    const [dx, dy] = this.#shift(point);
    return this.affines[index].transformPoint({ x: point.x + dx, y: point.y + dy });
  }

  /** By one fragment's map, wherever that leads. */
  back(point, index) {
    const displaced = this.affines[index].inverse().transformPoint(point);
    let { x, y } = displaced;
    for (let round = 0; round < INVERSE_ROUNDS; round++) {
      const [dx, dy] = this.#shift({ x, y });
      [x, y] = [(x + displaced.x - dx) / 2, (y + displaced.y - dy) / 2];
    }
    return { x, y };
  }

  /** Null where no usable fragment lands. */
  toHe(point) {
    const found = this.verdicts.flatMap((verdict, index) => {
      const place = isUsable(verdict) && this.back(point, index);
      return place && this.fragmentAt(place) === index ? [place] : [];
    });
    return found.sort((a, b) => this.toTissue[this.#cell(a)] - this.toTissue[this.#cell(b)])[0] ?? null;
  }

  /** A fragment's map as a mirroring, then a turn in degrees, and a stretch. */
  pose(index) {
    const { a, b, c, d } = this.affines[index];
    const flip = Math.sign(a * d - b * c);
    const degrees = (Math.atan2(flip * b - c, flip * a + d) * 180) / Math.PI;
    return { mirrored: flip < 0, degrees, stretch: Math.sqrt(Math.abs(a * d - b * c)) };
  }

  /** The affine that is exact at a point, and follows the bending within `reach` of it. */
  affineAround({ x, y }, reach, index) {
    const slope = (dx, dy) => {
      const [to, from] = [1, -1].map((way) => this.toIhc({ x: x + way * dx, y: y + way * dy }, index));
      return [(to.x - from.x) / (2 * reach), (to.y - from.y) / (2 * reach)];
    };
    const at = this.toIhc({ x, y }, index);
    return new DOMMatrix([...slope(reach, 0), ...slope(0, reach), at.x, at.y]).translate(-x, -y);
  }

  /** A fragment's tissue on the H&E, with a margin if asked: its `path`, `centre` and `radius`. */
  outline(index, wide = true) {
    const key = `${index} ${wide}`;
    if (!this.#outlines.has(key)) this.#outlines.set(key, this.#trace(index, wide ? MARGIN_CELLS : 0));
    return this.#outlines.get(key);
  }

  #trace(index, margin) {
    const { left, top, downsample: side } = this.raster;
    const [path, sum] = [new Path2D(), { x: 0, y: 0, cells: 0 }];
    for (let row = 0; row < this.rows; row++) {
      const within = (column) => {
        const at = row * this.columns + column;
        return column < this.columns && this.fragment[at] === index && this.toTissue[at] <= margin;
      };
      for (let column = 0; column < this.columns; column++) {
        const start = column;
        while (within(column)) column++;
        const run = column - start;
        if (run) path.rect(left + start * side, top + row * side, run * side, side);
        Object.assign(sum, {
          x: sum.x + (run * (start + column)) / 2,
          y: sum.y + run * row,
          cells: sum.cells + run,
        });
      }
    }
    const centre = { x: left + (side * sum.x) / sum.cells, y: top + (side * sum.y) / sum.cells };
    return { path, centre, radius: (side * Math.sqrt(sum.cells)) / 2 };
  }

  #inCells({ x, y }) {
    const { left, top, downsample } = this.raster;
    return [(x - left) / downsample, (y - top) / downsample];
  }

  #cell(point) {
    const [column, row] = this.#inCells(point);
    return Math.floor(clamp(row, this.rows - 1)) * this.columns + Math.floor(clamp(column, this.columns - 1));
  }

  #shift(point) {
    const { fieldRows: rows, fieldColumns: columns } = this;
    const [column, row] = this.#inCells(point);
    const x = clamp((column * columns) / this.columns - 0.5, columns - 1);
    const y = clamp((row * rows) / this.rows - 0.5, rows - 1);
    const [left, top, across, down] = [Math.floor(x), Math.floor(y), x % 1, y % 1];
    return [0, 1].map((axis) => {
      const at = (r, c) =>
        this.displacement[2 * (clamp(r, rows - 1) * columns + clamp(c, columns - 1)) + axis];
      const along = (r) => at(r, left) * (1 - across) + at(r, left + 1) * across;
      return along(top) * (1 - down) + along(top + 1) * down;
    });
  }
}
