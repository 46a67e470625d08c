"""Collecting typed values over a conversation. Code owns every step; a model only extracts and phrases.

A turn has two passes. `extraction` reads slots and an intent from the user's message, `form` validates each value
alone, and `wording` makes the next question. `stepward.kinds.collect` runs them in order.
"""

from stepward.slots.extraction import Extraction, Turn, local_extractor
from stepward.slots.form import Slot

__all__ = ["Extraction", "Slot", "Turn", "local_extractor"]
