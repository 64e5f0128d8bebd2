"""The Dash layouts and their callbacks."""
