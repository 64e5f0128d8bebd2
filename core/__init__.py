"""The engine. It knows neither Dash nor HTTP."""
