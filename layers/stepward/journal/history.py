"""The conversation window."""

from typing import Any

from stepward.formats import dumps
from stepward.journal.memory import Message
from stepward.limits import EXCERPT_CHARS


def _is_question(message: Message) -> bool:
    return message["role"] == "user" and not message.get("note")


def window(history: list[Message], size: int | None) -> list[Message]:
    """The latest `size` messages, starting with the user's and never parting a call from its result.

    The question and the latest exchange are always kept, so a window can be three messages where fewer were asked for.
    """
    if size is None or len(history) <= size:
        return history
    cut = len(history) - size
    if not _is_question(history[cut]):
        cut = min(cut + 1, len(history) - 1)  # makes room for the question
        if history[cut]["role"] == "tool":
            cut += 1 if cut + 1 < len(history) else -1
    if _is_question(history[cut]):
        return history[cut:]
    question = next((message for message in reversed(history[:cut]) if _is_question(message)), None)
    return [question, *history[cut:]] if question else history[cut:]


def excerpt(data: Any, size: int = EXCERPT_CHARS) -> str:
    """A tool's result as the model reads it. The journal keeps the whole."""
    text = data if isinstance(data, str) else dumps(data)
    if len(text) <= size:
        return text
    return f"{text[:size]}\n[truncated: this excerpt is the first {size} of {len(text)} characters]"
