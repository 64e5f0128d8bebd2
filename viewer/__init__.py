"""The web application. It never imports torch."""
