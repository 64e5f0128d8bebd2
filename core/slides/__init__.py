"""Finding, opening and reading slides, and their display tiles."""
