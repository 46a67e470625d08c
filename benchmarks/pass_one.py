"""Reads the user turns of a Schema-Guided Dialogue folder with each extractor, and compares them with their labels.

Run: .venv/bin/python benchmarks/pass_one.py ../shared/data/sgd

The folder has `schema.json` and `turns.jsonl`. Each service becomes one form, with all of its slots. A turn is right if
the values that come out of validation are exactly its labels, and wrong if it is read in any other way: a dropped value
counts too. The rest go to the LLM. The last line is JSON, and is for `OnnxExtractor` unless `--free` is given.
"""

import argparse
import json
import statistics
import sys
import time
from collections import Counter
from datetime import date
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, create_model

from stepward import DefinitionError
from stepward.kinds.collect.sheet import Sheet
from stepward.slots import OnnxExtractor, Turn, local_extractor
from stepward.slots.form import Form, form_of
from stepward.vault.sealer import Sealer

#: The day on which the data set's dialogues take place.
TODAY = date(2019, 3, 1)


def form_for(service: dict[str, Any]) -> Form:
    def type_of(slot: dict[str, Any]) -> Any:
        choices = slot["possible_values"] if slot["is_categorical"] else []
        if set(choices) == {"True", "False"}:
            return bool
        return Literal[tuple(choices)] if choices else Decimal if "amount" in slot["name"] else str

    fields = {slot["name"]: (type_of(slot), Field(description=slot["description"])) for slot in service["slots"]}
    return form_of(create_model(service["service_name"], **fields))


def comparable(values: dict[str, Any]) -> dict[str, Any]:
    def one(value: Any) -> Any:
        try:
            return Decimal(str(value))
        except InvalidOperation:
            return str(value).casefold()

    return {name: one(value) for name, value in values.items()}


def measure(extractor: Any, forms: dict[str, Form], turns: list[dict[str, Any]], show: list[str]) -> dict[str, Any]:
    counts, times = Counter[str](), []
    for each in turns:
        form, asked = forms[each["service"]], each["asked"]
        turn = Turn(each["text"], form.slots[asked[0]] if asked else None, form.slots, {}, {}, "en-US", TODAY)
        sheet = Sheet(form, {}, Sealer(bytes, [], {}))
        start = time.process_time()
        if found := extractor(turn):
            sheet.take(found.slots, turn)
        times.append((time.process_time() - start) * 1000)
        is_right = found and not found.intent and comparable(sheet.values) == comparable(each["labels"])
        outcome = "unread" if found is None else "right" if is_right else "wrong"
        counts.update(["direct", outcome] if len(asked) == 1 else ["other", f"other_{outcome}"])
        if (outcome if len(asked) == 1 else f"other_{outcome}") in show:
            print(f"{outcome}: {asked} {each['text']!r} gave {sheet.values}, for {each['labels']}", file=sys.stderr)
    figures = {name: counts[name] for name in ("direct", "right", "wrong", "other", "other_right", "other_wrong")}
    return figures | {"p95_ms": round(statistics.quantiles(times * 2, n=20)[-1], 2)}


def share(figures: dict[str, Any], part: str, whole: str) -> str:
    return f"{figures[part]} ({figures[part] / max(figures[whole], 1):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--free", action="store_true", help="measure only the local extractor")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="leave out the first N turns")
    parser.add_argument("--show", action="append", default=[], choices=["wrong", "other_wrong", "unread"])
    options = parser.parse_args()
    if options.folder is None:  # as in `make bench`
        return print("Skipped: give it a folder of Schema-Guided Dialogue turns.")
    try:
        schema = json.loads((options.folder / "schema.json").read_text(encoding="utf-8"))
        lines = (options.folder / "turns.jsonl").read_text(encoding="utf-8").split("\n")
        turns = [json.loads(line) for line in lines if line.strip()][options.skip :]
    except (OSError, ValueError) as error:
        parser.error(f"{options.folder} needs a schema.json and a turns.jsonl: {error}")
    if not turns:
        parser.error("there are no turns to read")
    forms = {each["service_name"]: form_for(each) for each in (schema.values() if isinstance(schema, dict) else schema)}
    extractors = {"local_extractor": local_extractor} | ({} if options.free else {"OnnxExtractor": OnnxExtractor()})
    print("| Extractor | Direct answers right | wrong | Other turns right | wrong | p95, ms |\n|---|" + "--:|" * 5)
    for name, extractor in extractors.items():
        try:
            figures = measure(extractor, forms, turns, options.show if name == list(extractors)[-1] else [])
        except DefinitionError as error:
            sys.exit(f"{error}. Or pass --free.")
        cells = [share(figures, part, "direct") for part in ("right", "wrong")]
        cells += [share(figures, part, "other") for part in ("other_right", "other_wrong")]
        print(f"| `{name}` | {' | '.join(cells)} | {figures['p95_ms']} |")
    return print(json.dumps({"extractor": name, **figures}))


if __name__ == "__main__":
    main()
