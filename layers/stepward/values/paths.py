"""Dotted paths into JSON data."""

from typing import Any


def values_at(data: Any, path: str) -> list[Any]:
    """What is at a path: "" is the whole, a number picks from a list, and a name is looked up in each item of one.

    Where the path is missing, the value is None.
    """
    found = [data]
    for step in path.split(".") if path else ():
        found = [value for each in found for value in _step(each, step)]
    return found


def _step(data: Any, step: str) -> list[Any]:
    if isinstance(data, dict):
        return [data.get(step)]
    if not isinstance(data, list):
        return [None]
    if step.isascii() and step.isdigit():
        return data[int(step) : int(step) + 1] or [None]
    return [value for item in data for value in _step(item, step)]


def items_of(values: list[Any]) -> list[Any]:
    """The values, with each list among them replaced by its items."""
    return [item for value in values for item in (items_of(value) if isinstance(value, list) else [value])]
