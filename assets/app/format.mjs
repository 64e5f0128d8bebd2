// Numbers as they are shown.

export const count = (number) => number.toLocaleString("en");

export const counted = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

export const percent = (share) =>
  share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;

export function duration(seconds) {
  if (seconds < 58) return `${Math.max(5, 5 * Math.round(seconds / 5))} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const length = (microns) =>
  microns >= 1000 ? `${+(microns / 1000).toPrecision(3)} mm` : `${+microns.toPrecision(3)} µm`;

export const stainOf = (slide) =>
  slide.brightfield ? (slide.stain ?? "H&E (assumed)") : "Not brightfield";
