// Requests to the server. Addresses are relative, so they work under any path.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** The server answers as `name` or not at all, so a draft is never saved under another's name. */
export const session = { name: null, ended: false };

export async function request(path, query, options = {}) {
  const who = session.name && { "x-signed-in-as": encodeURIComponent(session.name) };
  const headers = { ...options.headers, ...who };
  const response = await fetch(address(path, query), { ...options, headers }).catch(() => {
    throw new ApiError("Morphoscope is not answering. Start it again, and open its new link.", 0);
  });
  session.ended = response.status === 401;
  if (response.ok) return response;
  if (response.status === 413)
    throw new ApiError("That is too large to send. A file may have 50 MB, and an outline 5 MB.", 413);
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(error ?? "The server met an error. Its terminal has more.", response.status);
}

export const get = async (path, query) => (await request(path, query)).json();

export const send = async (path, query, method = "POST") =>
  (await request(path, query, { method, keepalive: true })).json();

export const sendJson = async (path, query, content, method = "POST") =>
  (await request(path, query, { method, body: JSON.stringify(content) })).json();

export const thumbnailUrl = (slide) => `api/slides/${slide.id}/thumbnail.jpg?v=${slide.version}`;

export const patchUrl = (slide, x, y, side) =>
  `api/slides/${slide.id}/patches/${[x, y, x + side, y + side]}.jpg?v=${slide.version}`;

export const PATCH_ON_SCREEN_PX = 260;

/** Opens the viewer with this patch centred and outlined. */
export const patchLink = (slideId, x, y, side) =>
  address("viewer", {
    slide: slideId,
    view: [x + side / 2, y + side / 2, +(PATCH_ON_SCREEN_PX / side).toPrecision(4), 0].join("_"),
    mark: `${x}_${y}`,
  });

const ARRAY_TYPES = {
  U8: Uint8Array,
  I16: Int16Array,
  I32: Int32Array,
  F32: Float32Array,
  F64: Float64Array,
};

/** A safetensors file: its named arrays, and its summary. */
export async function getArrays(path, query) {
  const bytes = await (await request(path, query)).arrayBuffer();
  const start = 8 + new DataView(bytes).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(bytes.slice(8, start)));
  const { __metadata__: metadata, ...entries } = header;
  const arrays = { summary: JSON.parse(metadata.summary ?? metadata.facts), shapes: {} };
  for (const [name, { dtype, shape, data_offsets: offsets }] of Object.entries(entries)) {
    arrays.shapes[name] = shape;
    arrays[name] = new ARRAY_TYPES[dtype](bytes.slice(start + offsets[0], start + offsets[1]));
  }
  return arrays;
}

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
