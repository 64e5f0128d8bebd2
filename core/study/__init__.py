"""One folder and one SQLite database: slides, settings and jobs."""
