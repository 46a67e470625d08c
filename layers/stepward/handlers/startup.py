"""A Lambda's init phase. Nearly all that it makes is kept, so the garbage collector is held back until it is over."""

import gc
import os

IN_LAMBDA = "AWS_LAMBDA_FUNCTION_NAME" in os.environ

_USUAL = gc.get_threshold()
_RARELY = (100_000, *_USUAL[1:])


def begin() -> None:
    if IN_LAMBDA:
        gc.set_threshold(*_RARELY)


def finish() -> None:
    gc.freeze()
    if gc.get_threshold() == _RARELY:  # or the user's code has chosen its own
        gc.set_threshold(*_USUAL)
