"""Descriptions of prototypes, and their galleries."""

from viewer.routes.guarded import Guarded

ROUTES: list[Guarded] = []
