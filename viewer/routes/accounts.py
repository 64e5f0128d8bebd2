"""Signing in and out."""

from viewer.routes.guarded import Guarded

ROUTES: list[Guarded] = []
