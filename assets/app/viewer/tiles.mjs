// A slide's own pyramid as an OpenSeadragon source, with its ICC profile applied here.

import { request } from "../api.mjs";

const TABLE_SIDE = 33;

/** Converts RGBA pixels in place through an [r][g][b] table, by tetrahedral interpolation. */
export function applyColourTable(pixels, table) {
  const [R, G, B] = [3 * TABLE_SIDE ** 2, 3 * TABLE_SIDE, 3];
  const scale = (TABLE_SIDE - 1) / 255.001;
  for (let at = 0; at < pixels.length; at += 4) {
    let r = pixels[at] * scale;
    let g = pixels[at + 1] * scale;
    let b = pixels[at + 2] * scale;
    const near = (r | 0) * R + (g | 0) * G + (b | 0) * B;
    const far = near + R + G + B;
    r -= r | 0;
    g -= g | 0;
    b -= b | 0;
    const most = Math.max(r, g, b);
    const least = Math.min(r, g, b);
    const middle = r + g + b - most - least;
    const second = near + (r === most ? R : g === most ? G : B);
    const third = far - (b === least ? B : g === least ? G : R);
    for (let channel = 0; channel < 3; channel++) {
      pixels[at + channel] =
        table[near + channel] * (1 - most) +
        table[second + channel] * (most - middle) +
        table[third + channel] * (middle - least) +
        table[far + channel] * least;
    }
  }
}

function blank(width, height) {
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  return canvas.getContext("2d", { willReadFrequently: true });
}

/** Hatched, so that nobody takes it for glass. */
function unreadable(width, height) {
  const context = blank(width, height);
  context.fillStyle = "#3a3f48";
  context.fillRect(0, 0, width, height);
  context.strokeStyle = "#565d69";
  for (let x = -height; x < width; x += 16) {
    context.moveTo(x, height);
    context.lineTo(x + height, 0);
  }
  context.stroke();
  Object.assign(context, { fillStyle: "#fff", font: "16px sans-serif", textAlign: "center" });
  context.fillText("Unreadable", width / 2, height / 2);
  return context;
}

export function tileSource(slide, { icc, onUnreadable }) {
  // OpenSeadragon counts levels from the smallest.
  const levels = slide.levels.toReversed();
  const top = levels.length - 1;
  const table =
    icc &&
    slide.has_icc &&
    request(`api/slides/${slide.id}/colour-table`, { v: slide.version })
      .then(async (response) => new Uint8Array(await response.arrayBuffer()))
      .catch((error) => onUnreadable(error.message));

  async function load({ src, tile, userData }) {
    userData.stop = new AbortController();
    try {
      const response = await request(src, {}, { signal: userData.stop.signal });
      const options = { colorSpaceConversion: "none" };
      const bitmap = await createImageBitmap(await response.blob(), options);
      const colours = await table;
      if (!colours) return [bitmap, null, "imageBitmap"];
      const context = blank(bitmap.width, bitmap.height);
      context.drawImage(bitmap, 0, 0);
      const image = context.getImageData(0, 0, bitmap.width, bitmap.height);
      applyColourTable(image.data, colours);
      return [await createImageBitmap(image), null, "imageBitmap"];
    } catch (error) {
      if (userData.stop.signal.aborted) return null;
      onUnreadable(error.status ? error.message : "Part of this slide could not be shown.");
      const { width, height } = tile.sourceBounds;
      return [unreadable(Math.ceil(width), Math.ceil(height)), null, "context2d"];
    }
  }

  return {
    width: slide.width,
    height: slide.height,
    tileSize: levels[top].tile_width,
    minLevel: 0,
    maxLevel: top,
    getLevelScale: (level) => 1 / levels[Math.min(level, top)].downsample,
    getTileWidth: (level) => levels[Math.min(level, top)].tile_width,
    getTileHeight: (level) => levels[Math.min(level, top)].tile_height,
    getNumTiles(level) {
      const { width, height, tile_width, tile_height } = levels[Math.min(level, top)];
      return new OpenSeadragon.Point(Math.ceil(width / tile_width), Math.ceil(height / tile_height));
    },
    getTileUrl: (level, x, y) =>
      `${slide.tiles ?? `tiles/${slide.id}`}/${top - level}/${x}_${y}.jpg?v=${slide.version}`,
    getTileHashKey: (level, x, y, url) => `${url} ${icc}`,
    hasTransparency: () => false,
    downloadTileStart: (job) => load(job).then((loaded) => loaded && job.finish(...loaded)),
    downloadTileAbort: (job) => job.userData.stop?.abort(),
  };
}
