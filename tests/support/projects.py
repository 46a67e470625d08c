"""Small projects for tests, and shorthand for scenarios."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import pytest

from stepward import ApiError

REPO = Path(__file__).resolve().parents[2]

_IMPORTS = """\
import asyncio
import time
from datetime import date, timedelta
from decimal import Decimal
from pydantic import BaseModel, Field
from stepward import Agent, Budget, Decision, Detokenise, Parallel, ToolContext, ToolError, Transition, Workflow
from stepward import After, ForEach, Limit, OncePer, on, rule, stage, tool
"""
_FILES = {
    "flow": "state_machines/flow.py",
    "tools": "functions/tools/kit.py",
    "policy": "functions/policy.py",
    "hooks": "functions/hooks.py",
    "model": "functions/model.py",
    "shared": "functions/shared/types.py",
}

TOOLS = '''
@tool(effect="read")
def look(key: str = "k") -> str:
    """Read something."""
    return f"value of {key}"

@tool(effect="once")
def pay(amount: Decimal, to: str = "shop") -> dict:
    """Pay."""
    return {"paid": amount}

@tool(effect="once", requires_approval=True)
def refund(amount: Decimal, note: str = "") -> dict:
    """Refund."""
    return {"refunded": amount}

@tool(effect="idempotent")
def charge(amount: Decimal, ctx: ToolContext) -> str:
    """Charge."""
    return ctx.idempotency_key
'''


def write_project(root, tools=TOOLS, files=None, **sources):
    """`sources` are named as in `_FILES`, and get the common imports. `files` are written as they are, by path."""
    texts = {_FILES[name]: _IMPORTS + dedent(source) for name, source in {"tools": tools, **sources}.items()}
    for path, text in {**texts, **{path: dedent(text) for path, text in (files or {}).items()}}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8")
    return root


def call(name, /, **args):
    return {"name": name, "args": args}


def turn(*calls):
    return {"calls": list(calls)}


def script(*turns, workflow="agent", **more):
    """A scenario. A string is an answer, and a call on its own is a turn."""
    model = [{"text": each} if isinstance(each, str) else turn(each) if "name" in each else each for each in turns]
    return {"workflow": workflow, "message": "Hello", "model": model, **more}


def statuses(run):
    return [result["status"] for result in run.tool_results]


@contextmanager
def refused(status, code=None, match=None):
    with pytest.raises(ApiError, match=match) as caught:
        yield
    assert caught.value.status == status, caught.value.detail
    assert code in (None, caught.value.code), caught.value.detail


def race(*actions):
    """Run the actions at once on real threads. Returns, for each, its result or the `ApiError` that it raised."""
    barrier = threading.Barrier(len(actions))

    def attempt(action):
        barrier.wait()
        try:
            return action()
        except ApiError as error:
            return error

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(len(actions)) as pool:
            return list(pool.map(attempt, actions))
    finally:
        sys.setswitchinterval(interval)


def winners(outcomes):
    assert all(each.status == 409 for each in outcomes if isinstance(each, ApiError)), outcomes
    return [index for index, each in enumerate(outcomes) if not isinstance(each, ApiError)]


def until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.01)
    return found
