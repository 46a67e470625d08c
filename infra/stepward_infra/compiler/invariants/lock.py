"""`state_machines/invariants.lock`: each name and key under which something is stored for longer than a run.

A new name or key starts from nothing, so a line that has lost its invariant is a warning. Only a person removes one.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stepward.invariants import Tally
from stepward_infra.compiler.invariants.policy import Policy
from stepward_infra.compiler.invariants.types import arguments_of, at, parts
from stepward_infra.compiler.problems import Code, CompileError, Problem

FILE = "state_machines/invariants.lock"

_HEADER = """\
# The names and keys under which invariants store what outlives a run. Commit this file.
# `stepward compile` adds lines. Delete one only to accept that what it stored is forgotten.
"""
_NAME = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_LINE = re.compile(rf"([^\s#]+)\s+per\s+(principal|tenant|deployment|\[ *{_NAME}(?: *, *{_NAME})* *\])\s*(?:#.*)?")
_CONFLICT = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")


@dataclass(frozen=True)
class Entry:
    name: str
    #: A scope, or the sorted arguments, each with its type, as a JSON list.
    key: str

    @classmethod
    def of(cls, name: str, per: str | Iterable[str]) -> "Entry":
        return cls(name, per if isinstance(per, str) else json.dumps(sorted(per)))

    def __str__(self) -> str:
        return f"{self.name} per {self.key}"


def _entry(policy: Policy, tally: Tally) -> Entry:
    """A key's type is part of it: 4711 and "4711" are two keys."""
    if isinstance(tally.per, str):
        return Entry.of(tally.name, tally.per)
    arguments = [arguments_of(policy.tools[tool]) for tool in tally.tools]

    def typed(key: str) -> str:
        held = [each for types in arguments for each in parts(at(types, key)) if each.kind != "null"]
        kinds = {each.node["type"] if each.is_formatted else each.kind for each in held}
        return f"{key}: {' '.join(sorted(kinds | {name for each in held for name in each.fields()}))}"

    return Entry.of(tally.name, map(typed, tally.per))


class Lock:
    """Only `missing` and `write` refuse a file that cannot be understood, so that it never stops a local run."""

    def __init__(self, root: Path, policy: Policy) -> None:
        self.path = root / FILE
        self._tallies = {each.name: _entry(policy, each) for each in policy.invariants if isinstance(each, Tally)}

    def missing(self) -> list[Entry]:
        """The lines that `write` would add.

        Raises:
            CompileError: The file has a merge conflict, or a line that is no entry.
        """
        locked = self._entries()
        return [each for _, each in sorted(self._tallies.items()) if each.key != "run" and each not in locked]

    def write(self) -> None:
        if missing := self.missing():
            text = self._text() or _HEADER
            end = "\r\n" if "\r\n" in text else "\n"
            text += ("" if text.endswith("\n") else end) + "".join(f"{each}{end}" for each in missing)
            self.path.write_text(text, encoding="utf-8", newline="")

    def vanished(self) -> Iterator[Problem]:
        try:
            locked = self._entries()
        except (CompileError, OSError):
            return
        for entry, line in locked.items():
            if (now := self._tallies.get(entry.name)) is None:
                what, fix = "is gone", f'if it was renamed, give it `name="{entry.name}"`'
            elif now != entry:
                what, fix = f"was per {entry.key} and is now per {now.key}", "put its key back"
            else:
                continue
            message = f"invariant {entry.name!r} {what}, so the keys and sums that it stored no longer count"
            yield Problem(Code.VANISHED_NAME, FILE, line, message, f"{fix}, or delete this line to accept that")

    def _text(self) -> str:
        raw = self.path.read_bytes() if self.path.exists() else b""
        return raw.decode(json.detect_encoding(raw), errors="replace")

    def _entries(self) -> dict[Entry, int]:
        """Each with its line."""
        entries: dict[Entry, int] = {}
        for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", self._text())), 1):
            if line.startswith(_CONFLICT):
                fix = "keep the lines of both sides, and delete the markers"
                raise CompileError([Problem(Code.BAD_LOCK, FILE, number, "there is a merge conflict here", fix)])
            if match := _LINE.fullmatch(line):
                name, key = match.groups()
                entries.setdefault(Entry.of(name, json.loads(key) if key.startswith("[") else key), number)
            elif line and not line.startswith("#"):
                fix = 'write `name per principal` (or `tenant`, or `deployment`), or `name per ["argument: type", ...]`'
                raise CompileError([Problem(Code.BAD_LOCK, FILE, number, "this line cannot be read", fix)])
        return entries
