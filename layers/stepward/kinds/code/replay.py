"""Running a stage body against what it has already been told, until it returns or asks for something new.

The body runs until it can go no further. What it is then waiting for is one round: all its tool calls as a batch, or
else its first other request. Recorded rounds are answered in order, so tasks interleave the same way on every replay.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from stepward import limits
from stepward.errors import InvalidValue, ModelError, ToolError, UnstoredResult
from stepward.formats import dumps
from stepward.journal.memory import Note, had_effect
from stepward.journal.proposals import Generate, Request, WaitFor
from stepward.journal.state import EarlierState, Lane, Run
from stepward.kinds.code.awaits import Awaits
from stepward.ledger import sha256
from stepward.rules import MAX_WAIT, in_seconds
from stepward.tools import as_written
from stepward.values.frozen import freeze
from stepward.values.plain import plain
from stepward.workflow import Transition

_GENERATE_ATTEMPTS = 3
_NO_TIMERS = (
    "the body sets an asyncio timer, which cannot be replayed: wait with self.sleep, limit the wait for a reply with "
    "@stage(timeout=, on_timeout=), and limit a tool with @tool(timeout=)"
)


class Diverged(BaseException):
    """Not an `Exception`, so that a body's own `except` cannot hide it."""


class _Loop(asyncio.SelectorEventLoop):
    """Tells when it has nothing left to run."""

    def __init__(self, on_timer: Callable[[], None]) -> None:
        self.busy, self._on_timer = False, on_timer
        super().__init__()

    def call_at(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        self._on_timer()
        return super().call_at(*args, **kwargs)

    def call_soon(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        self.busy = True
        return super().call_soon(*args, **kwargs)

    def run_until_idle(self) -> None:
        while self.busy:
            self.call_soon(self.stop)
            self.busy = False
            self.run_forever()


class _Tools:
    def __init__(self, visit: "Visit") -> None:
        self._visit = visit

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        written = as_written(name)

        async def call(*positional: Any, **args: Any) -> Any:
            if positional:
                raise TypeError(f"{written} takes its arguments by keyword")
            result = await self._visit.request({"kind": "calls", "calls": [{"name": name, "args": plain(args)}]})
            if result["status"] != "ok":
                raise ToolError(result["data"]["error"])
            if result.get("unstored"):
                raise UnstoredResult(f"{name}: {result['data']['unstored']}")
            return freeze(result["data"])

        return self._visit.awaits.watching(written, call)

    __getitem__ = __getattr__
    __iter__ = None  # or Python would ask for tools 0, 1, 2...


class Visit:
    """What `self` offers a body, for one replay."""

    def __init__(self, run: Run, lane: Lane, now: float, slots: Any, earlier: list[EarlierState]) -> None:
        self.state: Any = None
        self._states = [*earlier, EarlierState(requests=len(lane.rounds) + 1, state=run.state, optional=False)]
        #: Whether it has got past all that is recorded.
        self.caught_up = False
        self.slots = slots
        self.message = lane.message
        self._files = run.files
        self.files = freeze(run.files[: lane.files])
        self.tools = _Tools(self)
        self.awaits = Awaits()
        #: What the body has said or read that the journal does not have yet.
        self.new_notes: list[Note] = []
        self._lane, self._now = lane, now
        self._notes = list(lane.notes)
        self._waiting: list[tuple[Request, asyncio.Future[Any]]] = []
        self._replaying = bool(lane.rounds)
        self._divergence = ""
        #: Whether the round that was last answered is marked so.
        self._strict = True

    def play(self, body: Callable[[], Awaitable[Any]]) -> tuple[Request | None, Any]:
        """Returns the next request, or None and what the body returned."""
        loop = _Loop(self._on_timer)
        task = asyncio.ensure_future(self._awaited(body), loop=loop)
        try:
            for index, recorded in enumerate([*self._lane.rounds, None]):
                self._replaying, self.caught_up = recorded is not None, recorded is None
                self.state = freeze(next(each["state"] for each in self._states if index < each["requests"]))
                loop.run_until_idle()
                if self._divergence:
                    raise Diverged(self._divergence)
                if self.awaits.mistake and not (self.awaits.only_left_over and self._may_leave_calls(task)):
                    raise self.awaits.mistake
                if task.done():
                    returned = task.result()
                    if recorded:
                        raise self._diverged(recorded["request"]["what"], "the end of the body")
                    return None, returned
                request, futures = self._next_round()
                if recorded is None:
                    return request, None
                if recorded["request"]["digest"] != request["replayed"]["digest"]:
                    raise self._diverged(recorded["request"]["what"], request["replayed"]["what"])
                results = recorded["result"] if request["kind"] == "calls" else [recorded["result"]]
                self._strict = recorded["request"].get("strict", False)
                self.files = freeze(self._files[: recorded.get("files", len(self.files))])
                for future, result in zip(futures, results, strict=True):
                    future.set_result(result)
            raise AssertionError("the last round returns")
        finally:
            self._abandon(loop)

    def _may_leave_calls(self, task: asyncio.Future[Any]) -> bool:
        """To fail a body that has had its effect and returned would only invite that effect again."""
        return _gives_up(task) or (task.done() and any(map(had_effect, self._lane.rounds)))

    async def _awaited(self, body: Callable[[], Awaitable[Any]]) -> Any:
        returned = await body()
        self.awaits.settle()
        return returned

    def _on_timer(self) -> None:
        """A timer on the way to a recorded request was let pass once, so it must be again."""
        if not self._replaying:
            raise self.awaits.refuse(_NO_TIMERS)

    def _abandon(self, loop: _Loop) -> None:
        """Unwind the body. What its `finally` blocks say or ask on the way out did not happen."""
        kept, self._replaying = list(self.new_notes), False
        loop.set_exception_handler(lambda *_: None)
        for task in asyncio.all_tasks(loop):
            task.cancel()
        loop.run_until_idle()
        loop.close()
        self.new_notes = kept

    def _next_round(self) -> tuple[Request, list[asyncio.Future[Any]]]:
        waiting = [each for each in self._waiting if not each[1].done()]
        if not waiting:
            raise RuntimeError(
                "the body awaits something that cannot be replayed: use self.sleep, or put the work in a tool"
            )
        calls = [each for each in waiting if each[0]["kind"] == "calls"][: limits.CALLS_IN_BATCH]
        taken = calls or waiting[:1]
        self._waiting = [each for each in waiting if not any(each is other for other in taken)]
        request = taken[0][0].copy()
        if request["kind"] == "calls":
            request["calls"] = [call for each, _ in calls if each["kind"] == "calls" for call in each["calls"]]
        request["replayed"] = {"digest": sha256(dumps(request))[:32], "what": _describe(request)}
        if "schema" in request:
            request["replayed"]["strict"] = True
        return request, [future for _, future in taken]

    def _diverged(self, recorded: str, replayed: str) -> Diverged:
        self._divergence = (
            f"stage {self._lane.stage!r} diverged on replay: the journal has {recorded}, "
            f"but the body now reaches {replayed}. "
            "A body may depend only on the state and on what self gives it"
        )
        return Diverged(self._divergence)

    async def request(self, request: Request) -> Any:
        future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        return await future

    async def ask(self, question: str, sensitive: bool) -> str:
        self.message = await self.request(
            {"kind": "ask", "question": _text("ask", question), "sensitive": bool(sensitive)}
        )
        return str(self.message)

    async def sleep(self, duration: float | timedelta) -> None:
        await self.request({"kind": "sleep", "seconds": _seconds("sleep", duration)})

    async def wait_for(self, name: str, shape: Any, timeout: float | timedelta | None) -> Any:
        request = WaitFor(kind="signal", name=_text("wait_for", name))
        if timeout is not None:
            request["seconds"] = _seconds("wait_for", timeout)
        data = (await self.request(request))["data"]
        if shape is None:
            return freeze(data)
        from stepward.kinds.code import answers

        return answers.read_data(shape, data)

    async def undo(self) -> Any:
        return freeze(await self.request({"kind": "undo"}))

    async def generate(self, prompt: str, output: Any, files: Sequence[Any]) -> Any:
        request = Generate(kind="generate", prompt=_text("generate", prompt))
        if not isinstance(files, list | tuple) or any(plain(each) not in self._files for each in files):
            raise InvalidValue("self.generate takes a list of files from self.files")
        if files:
            request["files"] = plain(files)
        if output is None or output is str:
            return await self.request(request)
        from pydantic import TypeAdapter

        from stepward.kinds.code import answers

        adapter = TypeAdapter(output)
        request["schema"] = adapter.json_schema()
        for _ in range(_GENERATE_ATTEMPTS):
            text = await self.request(request)
            try:
                return answers.read(adapter, text) if self._strict else answers.read_as_recorded(adapter, text)
            except InvalidValue as error:
                problem = str(error)
                request = {**request, "prompt": f"{prompt}\n\nYour last answer did not fit the schema: {problem}"}
        raise ModelError(f"the model's answers did not fit the output type: {problem}")

    def say(self, text: str) -> None:
        self._note("say", _text("say", text))

    def now(self) -> datetime:
        return datetime.fromtimestamp(self._note("now", self._now), UTC)

    def uuid(self) -> uuid.UUID:
        return uuid.UUID(self._note("uuid", str(uuid.uuid4())))

    def _note(self, kind: Literal["say", "now", "uuid"], value: Any) -> Any:
        """The recorded value, or `value` if this is the first time that the body has got this far."""
        if self._notes:
            recorded = self._notes.pop(0)
            if recorded["kind"] != kind:
                raise self._diverged(f"self.{recorded['kind']}()", f"self.{kind}()")
            return recorded["value"]
        if self._replaying:
            raise self._diverged("nothing more before its next request", f"self.{kind}()")
        self.new_notes.append({"kind": kind, "value": value})
        return value


def _gives_up(task: asyncio.Future[Any]) -> bool:
    """A body that stops at the first call to fail may leave unmade the calls that it had lined up."""
    if not task.done() or task.cancelled():
        return False
    if task.exception():
        return True
    return isinstance(returned := task.result(), Transition) and returned.kind in ("rejected", "failed")


def _text(method: str, text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InvalidValue(f"self.{method} takes text that is not blank")
    return text


def _seconds(method: str, duration: float | timedelta) -> float:
    seconds = float(in_seconds(duration))
    if not 0 <= seconds <= MAX_WAIT:
        raise ValueError(f"self.{method} takes between 0 seconds and 360 days")
    return seconds


def _describe(request: Request) -> str:
    if request["kind"] == "signal":
        return f"wait_for({dumps(request['name'])})"
    if request["kind"] == "undo":
        return "undo()"
    if request["kind"] == "calls":
        return ", ".join(f"tools.{call['name']}({dumps(call['args'])})" for call in request["calls"])
    return f"{request['kind']}({dumps(request.get('question') or request.get('prompt') or request.get('seconds'))})"
