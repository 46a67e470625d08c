"""What has been released keeps working: see docs/compatibility.md. Mend the source, never the files beside this one."""

import json

import pytest

from released import surface

SURFACE, OUTCOMES = (json.loads((surface.HERE / name).read_text()) for name in ("surface.json", "outcomes.json"))


def broken(released, now):
    found = [f"{key} is gone" for key in released if key not in now]
    return found + [
        f"{key}: {why}" for key in released if key in now for why in surface.breaks(released[key], now[key])
    ]


def test_names():
    now = {}
    for path in SURFACE["names"]:
        try:
            now[path] = surface.name(path)
        except (ImportError, AttributeError) as error:
            print(f"{path}: {error}")
    assert broken(SURFACE["names"], now) == []


def test_commands():
    assert broken(SURFACE["commands"], surface.commands()) == []


def test_routes():
    requests, responses = surface.routes(surface.openapi())
    shapes = SURFACE["responses"]
    released = {route: shapes[shape] if isinstance(shape, str) else shape for route, shape in shapes.items()}
    assert broken(SURFACE["requests"], requests) + broken(released, responses) == []


@pytest.mark.parametrize("project", OUTCOMES)
def test_a_project_keeps_its_definitions_and_its_scenarios_end_the_same_way(project):
    assert surface.outcomes(project) == OUTCOMES[project]


@pytest.mark.parametrize(
    ("later", "complaint"),
    [
        (lambda a, b=1, new=0, *, c=2, newer=0: 0, None),
        (lambda a=0, b=1, c=2: 0, None),
        (lambda a, b=1: 0, "c is gone"),
        (lambda a, renamed=1, *, c=2: 0, "b is gone"),
        (lambda a, new=0, b=1, *, c=2: 0, "b: position was 1, and is 2"),
        (lambda a, *, b=1, c=2: 0, "b: position was 1, and is None"),
        (lambda a, b=1, *, c: 0, "c has become required"),
        (lambda a, b=1, *, c=2, new: 0, "new is new, and required"),
        (lambda a, b=5, *, c=2: 0, "b: default was '1', and is '5'"),
    ],
)
def test_only_adding_passes(later, complaint):
    found = surface.breaks(surface.signature(lambda a, b=1, *, c=2: 0), surface.signature(later))
    assert next(iter(found), None) == complaint


def test_a_response_may_narrow_and_a_request_may_widen():
    for trait, before, after in (("type", "null or object", "object"), ("types", ["object"], ["null", "object"])):
        assert surface.breaks({"field": {trait: before}}, {"field": {trait: after}}) == []
        assert surface.breaks({"field": {trait: after}}, {"field": {trait: before}}) != []
