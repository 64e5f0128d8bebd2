"""Sections."""

from viewer.routes.guarded import Guarded

ROUTES: list[Guarded] = []
