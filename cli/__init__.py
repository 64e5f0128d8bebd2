"""The commands that app.py offers. Each imports the engine only when it runs."""
