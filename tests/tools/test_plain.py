import dataclasses
import enum
import json
from collections import OrderedDict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

import pytest
from boto3.dynamodb.types import Binary
from pydantic import BaseModel, Field, RootModel, SecretStr

from stepward import limits
from stepward.errors import InvalidValue
from stepward.formats import dumps
from stepward.values.frozen import freeze
from stepward.values.plain import plain


class Status(enum.StrEnum):
    PAID = "paid"


class Receipt(BaseModel):
    amount: Decimal
    ratio: float = float("nan")
    key: SecretStr = SecretStr("hunter2")
    internal: int = Field(0, exclude=True)


@dataclasses.dataclass(unsafe_hash=True)
class Box:
    content: object


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, None),
        ("", ""),
        ("a\ud800", "a\ud800"),
        (2**53 + 1, 2**53 + 1),
        ([float("nan"), float("-inf"), 0.1], ["NaN", "-Infinity", 0.1]),
        (
            [Decimal("0.10"), Decimal("1E+3"), Decimal("1E+999999"), Decimal("NaN")],
            ["0.10", "1000", "1E+999999", "NaN"],
        ),
        (b"text", {"bytes": "text", "encoding": "utf-8"}),
        (Binary(b"\xff\x00"), {"bytes": "/wA=", "encoding": "base64"}),
        ({10, 9, "a", (1,)}, [9, 10, "a", [1]]),
        ((date(2026, 4, 3), datetime(2026, 4, 3, tzinfo=UTC)), ["2026-04-03", "2026-04-03T00:00:00+00:00"]),
        ([timedelta(0), timedelta(days=1, seconds=10), -timedelta(seconds=1.5)], ["PT0S", "P1DT10S", "-PT1.5S"]),
        ([UUID(int=0), PurePosixPath("a/b")], ["00000000-0000-0000-0000-000000000000", "a/b"]),
        ({1: 0, None: 0, Status.PAID: 0, (1, 2): 0}, {"1": 0, "null": 0, "paid": 0, "[1, 2]": 0}),
        (Box(Receipt(amount=1)), {"content": {"amount": "1", "ratio": "NaN", "key": "**********"}}),
        (RootModel[list[Status]](["paid"]), ["paid"]),
        (OrderedDict(a=freeze({"b": [1]})), {"a": {"b": [1]}}),
        ({"a": 1}.keys(), ["a"]),
        (RootModel[set[Box]]({Box(1)}), [{"content": 1}]),
    ],
)
def test_each_form(value, expected):
    assert repr(plain(value)) == repr(expected)
    assert json.loads(dumps(plain(value))) == expected


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_what_cannot_be_stored_is_refused():
    loop = Box(None)
    loop.content = [loop]
    assert plain(nested(limits.NESTING)) == nested(limits.NESTING)
    for value, expected in [
        ({"a": object()}, "type object"),
        (Receipt, "cannot be stored"),
        (iter([]), "cannot be stored"),
        (loop, "holds itself"),
        (nested(limits.NESTING + 1), "nested"),
        ({1: "a", "1": "b"}, "two keys"),
        (10**5000, "digits"),
    ]:
        with pytest.raises(InvalidValue, match=expected):
            plain(value)
