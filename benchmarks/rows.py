"""A line of the table, and the ways to judge one."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Row:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None
    """None for a figure that has no target."""


def noted(what: str, value: float, unit: str) -> Row:
    return Row(what, _amount(value, unit))


def under(what: str, value: float, limit: float, unit: str) -> Row:
    return Row(what, _amount(value, unit), f"under {_amount(limit, unit)}", bool(value < limit))


def at_least(what: str, value: float, floor: float, unit: str) -> Row:
    return Row(what, _amount(value, unit), f"{_amount(floor, unit)} or more", bool(value >= floor))


def _amount(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}"
