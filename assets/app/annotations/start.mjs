// Drawing and measuring on the slide.

export function startAnnotations(stage) {}

/** Rows for the list of keys: [label, meaning, keys, action]. */
export const annotationKeys = (stage) => [];
