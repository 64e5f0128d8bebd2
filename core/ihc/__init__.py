"""Registering an H&E slide to a serial section with another stain."""
