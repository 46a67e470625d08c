"""`Vaulted`: authors annotate with it, and `stepward.slots` and `stepward.vault` look for it."""

from typing import Annotated, TypeAlias, TypeVar

T = TypeVar("T")


class _Vaulted:
    pass


MARK = _Vaulted()

#: A slot, or a field of `State` or of a tool's result. Its validators see the value; all else sees a vault token.
Vaulted: TypeAlias = Annotated[T, MARK]
