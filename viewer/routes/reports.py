"""Case reports and tables, as downloads."""

from viewer.routes.guarded import Guarded

ROUTES: list[Guarded] = []
