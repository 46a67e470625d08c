"""The files of one start or message: read when first needed, and kept only once nothing is left to refuse."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

from stepward.api.bodies import FileRef
from stepward.api.callers import Caller
from stepward.api.files import Files, Incoming
from stepward.journal.memory import File
from stepward.vault.sealer import Sealer


class Attachments:
    """A context manager, around the commit. A request may keep its files and then lose its race.

    They are then the family's, for `erase` to delete. If that has come and gone meanwhile, they are deleted here.
    """

    def __init__(self, files: Files, caller: Caller, refs: list[FileRef], is_erased: Callable[[], bool]) -> None:
        self._files, self._caller, self._refs, self._is_erased = files, caller, refs, is_erased
        self._kept_by = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._kept_by and self._is_erased():
            self._files.erase(self._kept_by)

    @cached_property
    def _incoming(self) -> list[Incoming]:
        return self._files.read(self._caller, self._refs)

    @property
    def hashes(self) -> list[str]:
        """What makes a repeat the same: the same bytes may come in another upload or object."""
        return [each.file["sha256"] for each in self._incoming]

    def sealed(self, sealer: Sealer) -> list[File]:
        return [{**each.file, "name": sealer.seal(each.file["name"])} for each in self._incoming]

    def keep(self, root: str) -> None:
        if self._refs and not self._kept_by:
            self._kept_by = root
            self._files.keep(root, self._incoming)
