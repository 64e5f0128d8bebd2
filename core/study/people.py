"""Who is asking, and what they may do."""

from dataclasses import dataclass
from enum import IntEnum


class Role(IntEnum):
    """Each may do all that those before it may."""

    viewer = 1
    editor = 2
    owner = 3


@dataclass(frozen=True, slots=True)
class Person:
    name: str
    role: Role


OWNER = Person("Owner", Role.owner)
"""Whoever holds the token link, or runs a command."""

GUEST = Person("Guest", Role.viewer)
"""Everybody, while a study is being presented."""
