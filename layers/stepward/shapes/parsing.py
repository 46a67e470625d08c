"""Reads what a model sent, within the limits, and without rounding a number."""

import json
from typing import Any

from stepward import limits
from stepward.errors import InvalidValue
from stepward.values.jsontext import TooDeep, bounded_copy, read_json

_TOO_LARGE = f"it is larger than {limits.ARGUMENT_BYTES // 1024} KiB"


def parse(text: str) -> Any:
    """JSON text as data. Raises `ValueError` if it is not JSON, and `InvalidValue` past a limit."""
    check_size(text)
    return read_json(text, numbers="written", allow_nan=True)


def admit(data: Any) -> Any:
    """A copy of data that is within the limits. Validators may change their input, so they get their own."""
    try:
        text = json.dumps(data, separators=(",", ":"), ensure_ascii=False, default=str, skipkeys=True)
    except RecursionError:
        raise TooDeep from None
    except ValueError:
        raise InvalidValue("it holds itself, or a number with too many digits") from None
    check_size(text)
    return bounded_copy(data)


def check_size(text: str) -> None:
    if len(text) > limits.ARGUMENT_BYTES or len(text.encode(errors="surrogatepass")) > limits.ARGUMENT_BYTES:
        raise InvalidValue(_TOO_LARGE)


def unquote(value: Any) -> Any:
    """The object or array that a string holds as JSON, however often it was quoted. Anything else, as it is."""
    inner = value
    while isinstance(inner, str) and inner.lstrip()[:1] in ("{", "[", '"'):
        try:
            inner = parse(inner)
        except ValueError:
            break
    return inner if isinstance(inner, dict | list) else value
