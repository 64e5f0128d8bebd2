// The panel that relates a section's stain to the model's maps.

export function startConcordance() {}
