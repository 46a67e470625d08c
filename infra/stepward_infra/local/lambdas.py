"""Stands in for the Lambda service: containers, timeouts, logs, and the faults that befall invocations."""

import json
import re
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepward.api.business_keys import run_id_of
from stepward.api.reading import RUN_ID
from stepward.formats import Json
from stepward.handlers.base import Handler
from stepward.tenants import from_header
from stepward_infra.compiler.imports import PACKAGES, project_modules
from stepward_infra.local.faults import Crash, Faults
from stepward_infra.local.output import captured

_PAYLOAD_BYTES = 6 * 1024 * 1024


@dataclass(eq=False)
class Invocation:
    function: str
    event: Json
    run_id: str
    #: The client's polling is neither counted nor broken.
    polling: bool
    usage: Counter[str] = field(default_factory=Counter)
    dead: bool = False
    throttled: str = ""
    #: Set once its caller has an answer. A handler that has timed out runs on after that.
    answered: threading.Event = field(default_factory=threading.Event)
    started: threading.Event = field(default_factory=threading.Event)
    result: tuple[Any, bool] = ({"errorType": "Sandbox.Timedout", "errorMessage": "Task timed out"}, True)

    def answer(self, payload: Any, failed: bool = False) -> None:
        if not self.answered.is_set():
            self.result = payload, failed
            self.answered.set()

    def die(self) -> None:
        self.dead = True
        raise Crash


current: ContextVar[Invocation | None] = ContextVar("invocation", default=None)


class Function:
    """One version of one Lambda. It has its own copy of the user's modules, and each container has its own handler."""

    def __init__(self, name: str, timeout: float, root: Path, build: Callable[[], Handler]) -> None:
        self.name, self.timeout, self._root, self._build = name, timeout, root, build
        self._modules: dict[str, Any] = {}
        self.warm = [self._container()]

    def _container(self) -> Handler:
        with project_modules(self._root):
            sys.modules.update(self._modules)
            handler = self._build()
            self._modules = {
                name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in PACKAGES
            }
        return handler

    def take(self) -> Handler:
        try:
            return self.warm.pop()
        except IndexError:
            return self._container()


class Lambdas:
    def __init__(self, faults: Faults, finished: Callable[[Invocation], None]) -> None:
        self.functions: dict[str, Function] = {}
        self.logs: list[str] = []
        self.usage: defaultdict[str, Counter[str]] = defaultdict(Counter)
        #: Notified whenever an invocation ends.
        self.changed = threading.Condition()
        self.running: set[Invocation] = set()
        #: Late copies and handlers that have timed out, each waiting for its event before it goes on.
        self.stalled: list[threading.Event] = []
        self._faults, self._finished = faults, finished

    def invoke(self, arn: str, payload: bytes) -> tuple[bytes, bool]:
        function, event = self.functions[arn], json.loads(payload)
        invocation = self._invocation(function, event)
        fault = None if invocation.polling else self._faults.at(function.name, "Invoke")
        if fault == "throttle":
            return json.dumps({"errorType": "Lambda.TooManyRequestsException"}).encode(), True
        invocation.dead = fault == "before"
        if fault in ("twice", "again"):
            self._start(function, self._invocation(function, json.loads(payload)), late=fault == "again")
        self._start(function, invocation)
        invocation.started.wait()
        if not invocation.answered.wait(self._timeout(function)):
            invocation.answered.set()
        result, failed = ({"errorType": "Runtime.ExitError"}, True) if fault == "after" else invocation.result
        answer = json.dumps(result).encode()
        return (
            (answer, failed)
            if len(answer) <= _PAYLOAD_BYTES
            else (b'{"errorType": "Function.ResponseSizeTooLarge"}', True)
        )

    def stall(self, invocation: Invocation) -> None:
        """Hold this thread until the machine has come to rest without it."""
        go = threading.Event()
        with self.changed:
            invocation.answered.set()
            self.stalled.append(go)
            self.changed.notify_all()
        go.wait()

    def busy(self, run_id: str) -> bool:
        """Whether anyone is still waiting for one of the run's handlers."""
        return any(
            each.run_id == run_id and not each.answered.is_set() and not each.polling for each in list(self.running)
        )

    def release_stalled(self, timeout: float = 30) -> bool:
        """Let stalled handlers finish. Returns whether there were any."""
        with self.changed:
            waiting, self.stalled = self.stalled, []
            late = {each for each in self.running if each.answered.is_set()}
            for go in waiting:
                go.set()
            if waiting:
                self.changed.wait_for(lambda: late.isdisjoint(self.running), timeout)
        return bool(waiting)

    def _timeout(self, function: Function) -> float:
        return function.timeout

    def _invocation(self, function: Function, event: Json) -> Invocation:
        run_id = (event.get("cursor") or event.get("call") or {}).get("run_id") or _addressed(event)
        polling = event.get("requestContext", {}).get("http", {}).get("method") == "GET"
        caller = current.get()
        invocation = Invocation(function.name, event, run_id or (caller.run_id if caller else ""), polling)
        invocation.usage["lambda_invocations"] = 1
        return invocation

    def _start(self, function: Function, invocation: Invocation, *, late: bool = False) -> None:
        with self.changed:
            self.running.add(invocation)
        threading.Thread(target=self._run, args=(function, invocation, late), daemon=True).start()

    def _run(self, function: Function, invocation: Invocation, late: bool) -> None:
        if late:
            self.stall(invocation)
        current.set(invocation)
        result, failed = None, True
        try:
            with captured(self.logs):
                handler = function.take()
                invocation.started.set()
                if invocation.dead:
                    raise Crash
                result, failed = handler(invocation.event, None), False
            function.warm.append(handler)
        except Exception as error:
            result = {"errorType": type(error).__name__, "errorMessage": str(error)}
        except BaseException:  # a Crash, or the user's own SystemExit
            result = {"errorType": "Runtime.ExitError", "errorMessage": "Runtime exited"}
        with self.changed:
            if not invocation.polling:
                created = invocation.event.get("rawPath") == "/runs" or not invocation.run_id
                self.usage[_find_run(str(result)) if created else invocation.run_id].update(invocation.usage)
            if not failed:
                self._finished(invocation)
            self.running.discard(invocation)
            invocation.started.set()
            invocation.answer(result, failed)
            self.changed.notify_all()


def _addressed(event: Json) -> str:
    """The run that a request names, by its id or its business key."""
    path = event.get("rawPath", "")
    if by_key := re.match(r"/workflows/([^/]+)/signals/", path):
        tenant = from_header((event.get("headers") or {}).get("stepward-tenant", ""))
        with suppress(ValueError):  # the API refuses such a key
            return run_id_of(by_key[1], (event.get("queryStringParameters") or {}).get("key", ""), tenant)
    return _find_run(path)


def _find_run(text: str) -> str:
    match = re.search(RUN_ID, text)
    return match[0] if match else ""
