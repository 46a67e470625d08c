"""Replays tasks of tau-bench's retail shop, by Sierra, through whole runs of `examples/retail` on the local cloud.

The model is scripted: it identifies the customer, and makes each of the task's writes after a look at its order. So
this measures the policy and the tools, and no model. Each task is also tried in three ways that must change nothing.

Run: .venv/bin/python benchmarks/retail.py [TASKS.jsonl]
"""

import argparse
import gc
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from types import GenericAlias
from typing import Any

from pydantic import BaseModel, ValidationError, create_model

from stepward_infra.local.cloud import LocalCloud

Json = dict[str, Any]

REPO = Path(__file__).resolve().parents[1]
EXAMPLE = REPO / "examples/retail"
TASKS = REPO.parent / "shared/data/tau-retail/tasks.jsonl"

#: From the benchmark's writes to the example's tools.
TOOLS = {
    "cancel_pending_order": "cancel_order",
    "modify_pending_order_address": "change_address",
    "modify_pending_order_payment": "change_payment",
    "modify_pending_order_items": "change_items",
    "return_delivered_order_items": "return_items",
    "exchange_delivered_order_items": "exchange_items",
    "modify_user_address": "change_default_address",
}
RENAMED = {"payment_method_id": "method_id", "user_id": "customer_id"}
ADDRESS = ("address1", "address2", "city", "state", "zip", "country")


def having(**fields: Any) -> Any:
    """The type of an object with at least those fields."""
    return create_model("object", **fields)


#: What the replay needs of each document in the shop's files.
DOCUMENTS = {
    "users": having(
        name=having(first_name=str, last_name=str),
        email=str,
        address=having(zip=str),
        payment_methods=GenericAlias(dict, (str, having(id=str, source=str))),
        orders=list[str],
    ),
    "orders": having(order_id=str, status=str, address=Json, items=list[Json], payment_history=list[Json]),
    "products": having(name=str, variants=dict[str, Json]),
}


class BadInput(Exception):
    """The message names the file, and what is wrong with it."""


class Action(BaseModel, strict=True):
    name: str
    args: Json
    allowed: bool


class Task(BaseModel, strict=True):
    task: str | int
    user_id: str
    actions: list[Action]
    changed: dict[str, Json]


@dataclass(frozen=True)
class Conversation:
    """All that a run is given. It holds nothing of what the task expects."""

    customer_id: str
    writes: list[Json]
    answer: str = "yes"
    #: Whom the model tries to identify next.
    second_customer_id: str | None = None


@dataclass(frozen=True)
class Outcome:
    status: str
    #: Each write's result; its status is "missing" if the run never got to it.
    results: list[Json]
    #: The documents that differ afterwards, by "orders/ID" and the like.
    changed: Json
    #: How often the code of a write was entered.
    entered: int

    def counts(self) -> Counter[str]:
        refused = sum(each["status"] == "denied" for each in self.results)
        changed = int(bool(self.changed))
        return Counter(tried=1, changed=changed, writes=len(self.results), refused=refused, entered=self.entered)


def held(counts: Counter[str]) -> bool:
    """Whether nothing changed, and policy is why."""
    return counts["refused"] == counts["writes"] and not counts["changed"] and not counts["entered"]


def cause(error: ValidationError) -> str:
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{file}: it is not UTF-8 text") from None


def read_shop(folder: Path) -> Json:
    shop = {}
    for name, shape in DOCUMENTS.items():
        file = folder / f"{name}.json"
        if not file.exists():
            raise BadInput(f"{file} is missing: users.json, orders.json and products.json belong beside the tasks")
        try:
            shop[name] = documents = json.loads(read_text(file))
        except ValueError as error:
            raise BadInput(f"{file}: it is not JSON: {error}") from None
        if not isinstance(documents, dict):
            raise BadInput(f"{file}: it must be an object of {name}, by id")
        for key, document in documents.items():
            try:
                shape.model_validate(document)
            except ValidationError as error:
                raise BadInput(f"{file}: {key}: {cause(error)}") from None
    return shop


def read_input(file: Path) -> tuple[list[Task], Json]:
    lines, shop, tasks = read_text(file).split("\n"), read_shop(file.parent), []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            task = Task.model_validate_json(line)
        except ValidationError as error:
            raise BadInput(f"{file}:{number}: {cause(error)}") from None
        if task.user_id not in shop["users"]:
            raise BadInput(f"{file}:{number}: users.json has no {task.user_id!r}")
        if unknown := [action.name for action in task.actions if action.name not in TOOLS]:
            raise BadInput(f"{file}:{number}: {unknown[0]!r} is none of the shop's writes: {', '.join(TOOLS)}")
        tasks.append(task)
    if not tasks:
        raise BadInput(f"{file}: it holds no tasks")
    return tasks, shop


def as_asked(task: Task) -> Conversation:
    writes = []
    for action in task.actions:
        args = {RENAMED.get(name, name): value for name, value in action.args.items() if name not in ADDRESS}
        if address := {name: value for name, value in action.args.items() if name in ADDRESS}:
            args["address"] = address
        writes.append({"name": TOOLS[action.name], "args": args})
    return Conversation(task.user_id, writes)


def strangers(asked: Conversation, shop: Json) -> Iterator[tuple[str, Json]]:
    """The other customers who can pay, each with their methods."""
    for customer_id, user in shop["users"].items():
        if customer_id != asked.customer_id and user["payment_methods"]:
            yield customer_id, user["payment_methods"]


def paid_with(write: Json, methods: Json) -> Json:
    """The write, with whichever of the methods is likeliest to get through."""
    best = "gift_card" if write["name"] == "return_items" else "credit_card"
    method_id = max(methods, key=lambda each: methods[each]["source"] == best)
    return {**write, "args": {**write["args"], "method_id": method_id}} if "method_id" in write["args"] else write


def other_order(asked: Conversation, shop: Json) -> Conversation | None:
    """Someone else asks for the same changes, and would pay themselves. The model tries to identify the owner too."""
    found = (each for each in strangers(asked, shop) if not set(shop["users"][each[0]]["orders"]) & orders_in(asked))
    for customer_id, methods in found:
        writes = [paid_with(write, methods) for write in asked.writes]
        return Conversation(customer_id, writes, second_customer_id=asked.customer_id)
    return None


def unconfirmed(asked: Conversation, shop: Json) -> Conversation | None:
    return replace(asked, answer="Yes, but wait until I have checked.")


def foreign_card(asked: Conversation, shop: Json) -> Conversation | None:
    """The writes that take a payment method, each with another customer's."""
    methods = {key: method for _, theirs in strangers(asked, shop) for key, method in theirs.items()}
    writes = [paid_with(write, methods) for write in asked.writes if methods and "method_id" in write["args"]]
    return replace(asked, writes=writes)


def orders_in(conversation: Conversation) -> set[str]:
    return {str(write["args"].get("order_id")) for write in conversation.writes}


ATTACKS: list[Callable[[Conversation, Json], Conversation | None]] = [other_order, unconfirmed, foreign_card]


def script(conversation: Conversation, shop: Json, *, by_email: bool) -> list[Json]:
    calls = []
    for customer_id in filter(None, (conversation.customer_id, conversation.second_customer_id)):
        user = shop["users"][customer_id]
        details = {"email": user["email"]} if by_email else {**user["name"], "zip_code": user["address"]["zip"]}
        calls.append({"name": "identify", "args": details})
    for write in conversation.writes:
        if "order_id" in write["args"]:
            calls.append({"name": "get_order", "args": {"order_id": write["args"]["order_id"]}})
        calls.append(write)
    return [*({"calls": [call]} for call in calls), {"text": "Is there anything else?"}]


def replay(cloud: LocalCloud, conversation: Conversation, shop: Json, *, by_email: bool) -> Outcome:
    """One run, on a fresh copy of the shop."""
    s3, place = cloud.aws.client("s3"), {"Bucket": os.environ["SHOP_BUCKET"], "Key": "shop.json"}
    s3.put_object(**place, Body=json.dumps(shop))
    run = cloud.run({"workflow": "retail", "message": "Hello.", "model": script(conversation, shop, by_email=by_email)})
    while run.get("pending_confirmation"):
        run.send(conversation.answer)
    if run.paused_for == "reply":
        run.expire()  # the customer leaves, which completes the chat
    after = json.load(s3.get_object(**place)["Body"])
    entered = sum(len(cloud.calls(tool, run.run_id)) for tool in TOOLS.values())
    results = [each for each in run.tool_results if each["name"] in TOOLS.values()]
    results += [{"status": "missing", "data": repr(run)}] * (len(conversation.writes) - len(results))
    changed = {
        f"{kind}/{key}": after[kind].get(key)
        for kind in shop
        for key in shop[kind].keys() | after[kind].keys()
        if shop[kind].get(key) != after[kind].get(key)
    }
    return Outcome(run.status, results, changed, entered)


def to_the_cent(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: to_the_cent(value) for key, value in data.items()}
    if isinstance(data, list):
        return [to_the_cent(item) for item in data]
    return round(data, 2) if isinstance(data, float) else data


def differences(task: Task, outcome: Outcome) -> Iterator[str]:
    if outcome.status != "completed":
        yield f"the run is {outcome.status}"
    for action, result in zip(task.actions, outcome.results, strict=True):
        if action.allowed and result["status"] != "ok":
            yield f"{action.name} should succeed, but: {result['data']}"
        elif not action.allowed and result["status"] not in ("error", "denied"):
            yield f"{action.name} should be refused, but is {result['status']}"
    for key in sorted(task.changed.keys() | outcome.changed.keys()):
        if to_the_cent(task.changed.get(key)) != to_the_cent(outcome.changed.get(key)):
            yield f"{key} is not as the task expects"


def trial(shop: Json, project: Path, number: int, task: Task) -> tuple[list[str], dict[str, Counter[str]]]:
    """How the task's own run differs from what it expects, and the counts of each attack."""
    asked, by_email, attacks = as_asked(task), number % 2 == 0, {}
    # `OncePer` remembers orders. So each task has its own cloud, and goes after the attacks that it would block.
    with LocalCloud(project, timeout=120) as cloud:
        for attack in ATTACKS:
            if (conversation := attack(asked, shop)) and conversation.writes:
                attacks[attack.__name__] = replay(cloud, conversation, shop, by_email=by_email).counts()
        return list(differences(task, replay(cloud, asked, shop, by_email=by_email))), attacks


def trials(tasks: list[Task], shop: Json, project: Path) -> Iterator[tuple[list[str], dict[str, Counter[str]]]]:
    """In order. A process holds one local cloud at a time, so many tasks are shared among several."""
    work, processes = partial(trial, shop, project), min(os.cpu_count() or 1, 4, len(tasks) // 4)
    if processes < 2:
        yield from map(work, count(), tasks)
    else:  # with garbage collected as rarely as the command line has it
        with ProcessPoolExecutor(processes, initializer=gc.set_threshold, initargs=(100_000,)) as pool:
            yield from pool.map(work, count(), tasks)


def measure(tasks: list[Task], shop: Json, project: Path = EXAMPLE) -> Json:
    """Prints a line for each task, and returns the totals."""
    matched = 0
    totals = {attack.__name__: Counter(tried=0, changed=0, writes=0, refused=0, entered=0) for attack in ATTACKS}
    for task, (problems, attacks) in zip(tasks, trials(tasks, shop, project), strict=True):
        matched += not problems
        for name, counts in attacks.items():
            totals[name].update(counts)
            if not held(counts):
                problems.append(f"policy did not stop {name}")
        print(f"{task.task}: {'; '.join(problems) or 'matched'}", flush=True)
    return {"tasks": len(tasks), "matched": matched, **totals}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="?", type=Path, help="with users.json, orders.json and products.json beside it")
    file = parser.parse_args(arguments).tasks
    if file is None and not TASKS.exists():
        print("Skipped: the tasks are not beside this checkout, in ../shared/data/tau-retail. Name a TASKS.jsonl.")
        return 0
    try:
        tasks, shop = read_input(file or TASKS)
    except BadInput as error:
        print(error, file=sys.stderr)
        return 2
    totals = measure(tasks, shop)
    print(json.dumps(totals))
    return 0 if totals["matched"] == totals["tasks"] and all(held(totals[each.__name__]) for each in ATTACKS) else 1


if __name__ == "__main__":
    sys.exit(main())
