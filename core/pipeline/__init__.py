"""The steps that compose the engine, and the worker that runs them."""
