"""What people draw on a slide."""

from viewer.routes.guarded import Guarded

ROUTES: list[Guarded] = []
