// Saving what the viewer shows.

export function startSaving(stage) {}
