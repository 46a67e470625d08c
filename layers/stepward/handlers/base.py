"""What the handlers share: start-up, the user's modules, and errors that carry no text."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from stepward import trace
from stepward.errors import StepInterrupted, Transient
from stepward.formats import Json
from stepward.handlers import startup
from stepward.settings import Settings
from stepward.storage.aws import Aws
from stepward.tools import serving

T = TypeVar("T")


class Handler:
    """One Lambda container's state. It handles one event at a time."""

    def __init__(self, aws: Aws) -> None:
        self.aws = aws
        self.service = aws.settings.service
        aws.client("dynamodb")  # during start-up, which does not count against the function's timeout

    def handle(self, event: Json) -> Any:
        raise NotImplementedError

    def __call__(self, event: Json, context: Any = None) -> Any:
        """Execution history keeps an error's message for 90 days, so only a class name leaves the Lambda."""
        token = serving.set(True)
        try:
            return self.handle(event)
        except Exception as error:
            run_id = (event.get("cursor") or event.get("call") or {}).get("run_id", "")
            trace.log_exception(self.service, "handler_failed", run_id, error)
            failure = type(error)() if isinstance(error, Transient) else StepInterrupted()
        finally:
            serving.reset(token)
        raise failure


def entry_point(build: Callable[[Aws], Handler], session: Any = None) -> Callable[[Json, Any], Any]:
    """Where the user's code is likely to call AWS, give boto3 as the `session`, so that one is loaded and not two."""

    @cache
    def container() -> Handler:
        return build(Aws(Settings.from_environment(os.environ), session=session))

    def handler(event: Json, context: Any) -> Any:
        return container()(event, context)

    if startup.IN_LAMBDA:
        container()  # in Lambda's init phase, which does not count against the function's timeout
        startup.finish()
    return handler


def names_in(module: str) -> dict[str, Any]:
    """The names in one of the user's optional modules. Any other import error is raised."""
    try:
        return vars(import_module(module))
    except ModuleNotFoundError as error:
        if error.name not in (module, "functions"):
            raise
        return {}


def declared(module: str, kind: type[T]) -> list[T]:
    return list(dict.fromkeys(value for value in names_in(module).values() if isinstance(value, kind)))
