// The Prototypes page.

export function show() {}

export function start() {}
