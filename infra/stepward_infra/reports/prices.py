"""The prices behind cost estimates: US dollars in us-east-1, unless the project's prices.yaml gives others."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from stepward.journal.facts import Usage
from stepward.values.hints import dotted, suggest
from stepward_infra.documents import Document, DocumentError, Where, read_document

FILE = "prices.yaml"
MILLION = 1_000_000


@dataclass(frozen=True)
class TokenPrice:
    """For a million tokens."""

    input: float
    output: float


#: No model's real price. It stands in for each model that prices.yaml does not name.
PLACEHOLDER = TokenPrice(input=3.0, output=15.0)


@dataclass(frozen=True)
class Prices:
    """Each is the price of a million."""

    #: Of the Standard machine.
    transitions: float = 25.0
    express_executions: float = 1.0
    express_gb_seconds: float = 16.67
    lambda_invocations: float = 0.20
    #: On x86.
    lambda_gb_seconds: float = 16.6667
    write_units: float = 0.625
    read_units: float = 0.125
    #: That of a PUT. A GET costs less.
    s3_requests: float = 5.0
    #: By the model's name in functions/model.py, or its name in a `FallbackModel`.
    models: Mapping[str, TokenPrice] = field(default_factory=dict)

    def of_counts(self, counts: Mapping[str, float]) -> float:
        """Of a million times these. What has no price, such as a DynamoDB request apart from its units, is free."""
        return sum(count * float(getattr(self, name, 0)) for name, count in counts.items())

    def of_tokens(self, model: str, usage: Usage) -> float:
        price = self.models.get(model, PLACEHOLDER)
        return (usage["input"] * price.input + usage["output"] * price.output) / MILLION


def priced_as(response: Mapping[str, Any]) -> str:
    """The name in `prices.yaml` of the model behind a `model_response` fact."""
    return str(response.get("answered_by") or response["model"])


def load_prices(root: Path) -> Prices:
    """Raises `DocumentError`, with the line of what is wrong."""
    if not (root / FILE).exists():
        return Prices()
    document = read_document(root / FILE)
    given = _mapping(document, (), document.data, [each.name for each in fields(Prices)])
    models = {}
    for name, entry in _mapping(document, ("models",), given.get("models") or {}).items():
        where = ("models", name)
        sides = _mapping(document, where, entry, ("input", "output"))
        models[name] = TokenPrice(*(_price(document, (*where, side), sides.get(side)) for side in ("input", "output")))
    others = {name: _price(document, (name,), value) for name, value in given.items() if name != "models"}
    return Prices(**others, models=models)


def _mapping(document: Document, where: Where, value: Any, known: Collection[str] = ()) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _error(document, where, "must be a mapping of keys to values")
    for key in value:
        if known and key not in known:
            raise _error(document, (*where, key), f"unknown key; {suggest(key, known, 'use ' + ', '.join(known))}")
    return value


def _price(document: Document, where: Where, value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise _error(document, where, "must be the price of a million, as a number such as 3.50")
    return float(value)


def _error(document: Document, where: Where, message: str) -> DocumentError:
    return DocumentError(document.file, document.line(where), f"{dotted(where) or 'the file'}: {message}")
