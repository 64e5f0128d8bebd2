"""How a matched section's stain agrees with a model's maps."""

from viewer.routes.guarded import Guarded

ROUTES: list[Guarded] = []
