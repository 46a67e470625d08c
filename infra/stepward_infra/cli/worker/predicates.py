"""A runbook's predicates on the files of the worker's machine."""

import json
from pathlib import Path
from typing import Any

from stepward.formats import Json
from stepward.values.jsontext import TooDeep, read_json

_JSON_BYTES = 64 * 1024 * 1024


def unmet(check: Json, folder: Path) -> str | None:
    """What does not hold, or None. With a pattern, every match must pass."""
    path = folder / check["path"]
    if not check.get("exists", True):
        found = [path] if path.exists() or path.is_symlink() else _matches(folder, check["path"], "*?[")
        return f"{found[0]} exists" if found else None
    paths = _matches(folder, check["path"], "*?") or [path]
    return next(filter(None, (_unmet_by(check, each) for each in paths)), None)


def _matches(folder: Path, written: str, wildcards: str) -> list[Path]:
    if not any(each in written for each in wildcards):
        return []
    path = Path(written)
    pattern = path.relative_to(path.anchor) / ("*" if path.name == "**" else "")
    return sorted((folder / path.anchor).glob(str(pattern)))


def _unmet_by(check: Json, path: Path) -> str | None:
    if not path.exists():
        return f"{path} does not exist"
    if check.get("non_empty") and _is_empty(path):
        return f"{path} is empty"
    if "json_path" not in check:
        return None
    if not path.is_file() or path.stat().st_size > _JSON_BYTES:
        return f"{path} is not a JSON file of at most {_JSON_BYTES // 2**20} MB"
    try:
        value = read_json(path.read_bytes(), numbers="rounded", allow_repeats=True, allow_nan=True, allow_deep=True)
    except (ValueError, TooDeep) as error:
        return f"{path} is not valid JSON: {error}"
    try:
        for part in check["json_path"].removeprefix("$.").split("."):
            value = value[int(part) if isinstance(value, list) else part]
    except (LookupError, TypeError, ValueError):
        return f"{path} has no {check['json_path']}"
    said = f"in {path}, {check['json_path']} is {json.dumps(value)}"
    if "equals" not in check and "one_of" not in check:
        holds = value.strip() if isinstance(value, str) else value and value == value  # NaN is unequal to itself
        return None if holds else said
    for allowed in ([check["equals"]] if "equals" in check else None, check.get("one_of")):
        if allowed and not any(_same(value, each) for each in allowed):
            return f"{said}, not {' or '.join(map(json.dumps, allowed))}"
    return None


def _is_empty(path: Path) -> bool:
    if not path.is_file():
        return not (path.is_dir() and any(path.iterdir()))
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    with path.open(encoding=encoding, errors="replace") as text:
        return all(chunk.isspace() for chunk in iter(lambda: text.read(65536), ""))


def _same(a: Any, b: Any) -> bool:
    """As JSON has it, where true is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)
