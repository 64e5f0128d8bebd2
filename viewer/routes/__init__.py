"""Plain HTTP routes: pixels, overlay arrays and JSON."""
