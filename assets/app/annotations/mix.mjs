// What a region is made of: the prototypes and evidence of the patches whose centre is in it.

import { h, swatch } from "../dom.mjs";
import { counted, percent, signed } from "../format.mjs";
import { scene } from "../viewer/scene.mjs";
import { enclosing } from "./shapes.mjs";

let cached = {};

function tally(geometry, { xy, prototype, evidence, summary }) {
  const [inside, half] = [enclosing(geometry), summary.side_px / 2];
  const rows = summary.shares.map((_, index) => ({ index, patches: 0, evidence: 0 }));
  for (let patch = 0; patch < prototype.length; patch++) {
    const row = rows[prototype[patch]];
    if (!row || !inside(xy[2 * patch] + half, xy[2 * patch + 1] + half)) continue;
    row.patches++;
    row.evidence += evidence?.[patch] ?? 0;
  }
  return rows.filter(({ patches }) => patches).sort((a, b) => b.patches - a.patches);
}

/** Null while there is no map to read it from. */
export function mixOf({ kind, geometry, effect }) {
  const { map, slide } = scene;
  if (kind === "ruler" || effect === "exclude" || slide.hidden || !map?.cells) return null;
  if (cached.geometry !== geometry || cached.map !== map)
    cached = { geometry, map, rows: tally(geometry, map) };
  return { rows: cached.rows, complete: map.summary.complete };
}

const evidenceCell = (value) => h(`td.${value < 0 ? "against" : "for"}`, {}, signed(value));

export function mixTable({ rows, complete }) {
  const [patches, evidence] = ["patches", "evidence"].map((key) =>
    rows.reduce((sum, row) => sum + row[key], 0),
  );
  if (!patches)
    return h("p.quiet.small", {}, complete ? "No analysed patch has its centre here." : "Not analysed yet.");
  const { prototypes, training } = scene.model;
  const explained = Boolean(training) && complete;
  const body = rows.map(({ index, ...row }) => {
    const { name, colour } = prototypes[index];
    const share = h("td", {}, percent(row.patches / patches));
    return h(
      "tr",
      {},
      h("td", { title: name }, swatch(colour), name),
      share,
      explained && evidenceCell(row.evidence),
    );
  });
  const columns = [counted(patches, "patch", "patches"), "Share", explained && "Evidence"].filter(Boolean);
  const favoured = training?.[evidence < 0 ? "negative" : "positive"];
  const verdict = Math.abs(evidence) < 0.005 ? "Favours neither" : `Favours ${favoured}`;
  const title = "This region's part of the slide's log-odds";
  return [
    h(
      "table.region-mix",
      {},
      h(
        "tr",
        {},
        columns.map((text) => h("th", { scope: "col" }, text)),
      ),
      body,
      explained && h("tr.total", { title }, h("td", { colSpan: 2 }, verdict), evidenceCell(evidence)),
    ),
    !complete && h("p.quiet.small", {}, "Provisional: only the patches analysed so far."),
  ];
}
