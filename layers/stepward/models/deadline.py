"""A limit on a whole attempt. A socket's timeout starts again with each byte, so a trickling server never meets it."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from threading import Thread
from typing import TypeVar

from stepward.errors import ModelUnavailable

T = TypeVar("T")


def within(seconds: float, model: object, attempt: Callable[[], T]) -> T:
    """What `attempt` returns or raises in time. One that is late is left to end by itself, and is never read."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(attempt())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=copy_context().run, args=(run,), daemon=True).start()
    if not wait([outcome], seconds).done:
        raise too_slow(model, seconds)
    return outcome.result()


def too_slow(model: object, seconds: float) -> ModelUnavailable:
    return ModelUnavailable(
        f"{model} reached its timeout, {seconds:.3g} seconds, with no whole reply: raise that, or lower max_tokens"
    )
