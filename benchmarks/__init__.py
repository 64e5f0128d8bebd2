"""Speed and memory, measured on the real command and a real browser. See docs/performance.md."""
