"""Notices edits to a project's source, by polling: that also works in a container's mounted folder."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stepward_infra.compiler.imports import PACKAGES

_SECONDS = 0.25
#: What the compiler, Python and editors write.
_GENERATED = (".asl.json", "invariants.lock", ".pyc", "~", ".swp", ".tmp")


class Edits:
    """Gives the files that have changed since it was made, or last asked, once they have stopped changing."""

    def __init__(self, root: Path, *more: Path) -> None:
        self._root, self._more = root, more
        self._seen = self._look()

    def __iter__(self) -> Iterator[list[str]]:
        latest = self._seen
        while True:
            time.sleep(_SECONDS)
            before, latest = latest, self._look()
            if latest == before != self._seen:
                changed, self._seen = {file for file, *_ in latest ^ self._seen}, latest
                yield sorted(changed)

    def _look(self) -> set[tuple[str, int, int]]:
        found = set()
        for file in (*self._more, *(each for name in PACKAGES for each in self._files(self._root / name))):
            with suppress(OSError):  # an editor may be replacing it
                status = file.stat()
                found.add((file.as_posix(), status.st_mtime_ns, status.st_size))
        return found

    def _files(self, folder: Path) -> Iterator[Path]:
        """Linked folders too. The system ends a circle of links."""
        with suppress(OSError):
            for path in folder.iterdir():
                if not (path.name.startswith((".", "__pycache__")) or path.name.endswith(_GENERATED)):
                    yield from self._files(path) if path.is_dir() else [path]
