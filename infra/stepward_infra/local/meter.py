"""What requests would cost, worked out from item sizes as AWS does: moto's own `ConsumedCapacity` is wrong."""

import json
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from stepward_infra.local.moto_patches import stored_item

USAGE = (
    "transitions",
    "express_executions",
    "lambda_invocations",
    "dynamodb_requests",
    "write_units",
    "read_units",
    "s3_requests",
    "s3_bytes",
)


def item_size(item: dict[str, Any]) -> int:
    return sum(len(name.encode()) + _size(*next(iter(value.items()))) for name, value in item.items())


def _size(kind: str, value: Any) -> int:
    match kind:
        case "S":
            return len(value.encode())
        case "B":
            return len(value) if isinstance(value, bytes) else len(value.rstrip("=")) * 3 // 4
        case "N":
            return 1 + math.ceil(len(value.replace(".", "").strip("-0")) / 2)
        case "M":
            return 3 + len(value) + item_size(value)
        case "L":
            return 3 + sum(1 + item_size({"": each}) for each in value)
        case "SS" | "NS" | "BS":
            return sum(_size(kind[0], each) for each in value)
    return 1


def _units(size: int, block: int) -> int:
    return max(1, math.ceil(size / block))


def response_body(response: Any) -> bytes:
    return bytes(response.raw.getvalue())


def writes_in(body: dict[str, Any]) -> list[dict[str, Any]]:
    """The parts of a transaction."""
    return [write for each in body.get("TransactItems", ()) for write in each.values()]


def table_of(body: dict[str, Any]) -> str:
    """The first table that a request names."""
    first = next(iter(writes_in(body)), body)
    return str(first.get("TableName") or next(iter(body.get("RequestItems", ())), ""))


def dynamodb(
    usage: Counter[str], operation: str, body: dict[str, Any], send: Callable[[], Any], indexes: tuple[str, ...] = ()
) -> Any:
    """Send a request and add its cost. A write is charged even if its condition fails, and again for each index."""
    usage["dynamodb_requests"] += 1
    if operation in ("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems"):
        keys = [(each["TableName"], each.get("Key") or each["Item"]) for each in writes_in(body) or [body]]
        stored = [stored_item(*key) for key in keys]
        response = send()
        for before, after in zip(stored, (stored_item(*key) for key in keys), strict=True):
            copies = 2 if operation == "TransactWriteItems" else 1
            copies += sum(_index_writes(before.get(name), after.get(name)) for name in indexes if before != after)
            usage["write_units"] += copies * _units(max(item_size(before), item_size(after)), 1024)
        return response
    response = send()
    answer = json.loads(response_body(response) or "{}")
    if operation == "BatchGetItem":
        found = [item for items in answer.get("Responses", {}).values() for item in items]
        absent = sum(len(each["Keys"]) for each in body["RequestItems"].values()) - len(found)  # a unit each
        usage["read_units"] += absent + sum(_units(item_size(item), 4096) for item in found)
    else:
        usage["read_units"] += _units(sum(map(item_size, answer.get("Items", [answer.get("Item", {})]))), 4096)
    return response


def _index_writes(old_key: Any, new_key: Any) -> int:
    return int(bool(old_key)) if old_key == new_key else bool(old_key) + bool(new_key)


def s3(usage: Counter[str], operation: str, request: Any, send: Callable[[], Any]) -> Any:
    response = send()
    sent = request.headers.get("X-Amz-Decoded-Content-Length") or request.headers.get("Content-Length") or 0
    usage["s3_requests"] += 1
    usage["s3_bytes"] += len(response_body(response)) if operation == "GetObject" else int(sent)
    return response


def transitions(history: list[dict[str, Any]]) -> int:
    """What Standard bills, from its history: each state entered, and each retry of a Task."""
    kinds = Counter(event["type"] for event in history)
    entered = sum(count for kind, count in kinds.items() if kind.endswith("StateEntered"))
    return entered + max(0, kinds["TaskScheduled"] - kinds["TaskStateEntered"])
