"""The options that both network adapters take, and the advice that both give."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from stepward import limits
from stepward.errors import DefinitionError, ModelUnavailable
from stepward.models.protocol import ModelRequest

CONNECT_TIMEOUT = 5
#: Leaves the model Lambda time to load the run, fetch a key, and record the answer or the failure.
READ_TIMEOUT = limits.LAMBDA_TIMEOUTS["model"] - 60

# A provider's own message may quote the prompt or the key. So it is only searched, never passed on.
_ADVICE = {
    r"on-demand throughput|inference profile": "use the id of an inference profile, such as one that starts with us.",
    r"too long|context (length|size|window)|context_length|too many (input )?tokens": (
        "the conversation is too long for it; set max_history on the agent"
    ),
    r"model identifier|model.{0,200} (not found|does not exist)": "check the model's name, and where it is offered",
    r"support.{0,20} tool|tool.{0,40} (not supported|requires)": "choose a model, or server flags, with tool calling",
    r"max_?tokens|maximum tokens|max_completion_tokens": "change max_tokens",
    r"temperature": "change temperature, or leave it out",
    r"cach(e|ing)": "it does not take this prompt caching; leave cache out",
    r"response_format|output_?config|json_?schema|grammar": "set structured_output=False",
}
#: Tried first, for a request that has files.
_FILE_ADVICE = {
    r"citation": "it does not take citations; leave citations out",
    r"too (long|large)|context (length|size|window)|context_length": (
        "the files and the conversation are too long for it; send fewer pages, or set max_history on the agent"
    ),
    r"document|image|pdf|\bfile|vision|multimodal": (
        "it refused a file; check that it reads PDFs and images, and that the file is whole, has no password, "
        "and is within its limits on pages and pixels"
    ),
}


def advice(message: str, request: ModelRequest, otherwise: str) -> str:
    known = (_FILE_ADVICE if request.files else {}) | _ADVICE
    return next((fix for sign, fix in known.items() if re.search(sign, message[:2000], re.I)), otherwise)


def unavailable(model: object, reason: str, status: int, retry_after: str | None) -> ModelUnavailable:
    """`retry_after` is the header of that name."""
    seconds = _seconds(retry_after or "")
    if status == 429:
        fix = "ask for a higher quota, lower max_tokens, or add a FallbackModel"
        return ModelUnavailable(f"{model} is throttled ({reason}): {fix}", retry_after=seconds or 0)
    fix = "see the provider's status or the server's log, or add a FallbackModel"
    return ModelUnavailable(f"{model} is unavailable ({reason}): {fix}", retry_after=seconds)


def _seconds(header: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", header.strip()):
        return float(header)
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return None


def require(holds: Any, adapter: str, problem: str) -> None:
    if not holds:
        raise DefinitionError(f"{adapter}: {problem}")


def check_options(adapter: str, max_tokens: Any, temperature: Any, hottest: int, timeout: Any, fields: Any) -> None:
    require(type(max_tokens) is int and max_tokens > 0, adapter, "max_tokens must be a whole number, 1 or more")
    in_range = type(temperature) in (int, float) and 0 <= temperature <= hottest
    require(temperature is None or in_range, adapter, f"temperature must be from 0 to {hottest}")
    in_time = type(timeout) in (int, float) and 0 < timeout <= READ_TIMEOUT
    require(in_time, adapter, f"timeout must be above 0 and at most {READ_TIMEOUT} seconds, to fit the model Lambda's")
    require(isinstance(fields, Mapping | None), adapter, "additional_fields must be a mapping")


def check_url(adapter: str, option: str, url: Any) -> None:
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    require(valid, adapter, f"{option} must be a URL that starts with http:// or https://")
    require(parts.username is None, adapter, f"{option} cannot hold credentials")
