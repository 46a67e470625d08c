"""Collecting typed values over a conversation. Code owns every step; a model only extracts and phrases.

A turn has two passes. In the first, slots and an intent are read from the user's message: by `answers` if it is one
value, by `sentences` if code can account for every word, and otherwise by a model, in `extraction`. `form` validates
each value alone. In the second, `wording` makes the next question. `stepward.kinds.collect` runs them in order.
"""

from stepward.slots.form import Meanings, Slot
from stepward.slots.onnx import OnnxExtractor
from stepward.slots.sentences import local_extractor
from stepward.slots.turn import Extraction, Turn

__all__ = ["Extraction", "Meanings", "OnnxExtractor", "Slot", "Turn", "local_extractor"]
