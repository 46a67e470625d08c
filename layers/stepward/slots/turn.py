"""What an extractor is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from stepward.slots.form import Slot

REFUSE = "refuse"
#: Characters. A longer message is left to the model unread.
LONGEST = 200


@dataclass(frozen=True)
class Turn:
    """What an extractor is given. Detected personal data is in tokens."""

    message: str
    #: The slot that the message answers. None for a message that nobody asked for, such as the first.
    asked: Slot | None
    slots: Mapping[str, Slot]
    #: What has been collected, by dotted name, as JSON data.
    values: Mapping[str, Any]
    #: The digressions that the stage allows, each with its description.
    intents: Mapping[str, str]
    locale: str | None
    today: date


@dataclass(frozen=True)
class Extraction:
    """`slots` are nested or dotted, and not yet validated. `intent` is None, "refuse", or a digression's name."""

    slots: Mapping[str, Any] = field(default_factory=dict)
    intent: str | None = None
