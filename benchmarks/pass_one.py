"""Reads the user turns of a Schema-Guided Dialogue folder with each extractor, and compares them with their labels.

Run: .venv/bin/python benchmarks/pass_one.py FOLDER

The folder has `schema.json` and `turns.jsonl`. Each service becomes one form, with all of its slots. A turn is right if
the values that come out of validation are exactly its labels, and wrong if it is read in any other way: a dropped value
counts too. The rest go to the LLM. The last line is JSON, and is for `OnnxExtractor` unless `--free` is given.

Times are processor time on one thread. `--show` never lists the second half, so that it stays held out.
"""

import argparse
import json
import os
import sys
import time
from collections import Counter
from datetime import date
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, create_model

from stepward import DefinitionError
from stepward.kinds.collect.sheet import Sheet
from stepward.slots import OnnxExtractor, Turn, local_extractor
from stepward.slots.form import Form, form_of
from stepward.vault.sealer import Sealer

#: The day on which the data set's dialogues take place.
TODAY = date(2019, 3, 1)


class Result(NamedTuple):
    is_direct: bool
    outcome: str
    ms: float
    account: str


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


def judge(extractor: Any, form: Form, labelled: dict[str, Any]) -> Result:
    asked = labelled["asked"]
    turn = Turn(labelled["text"], form.slots[asked[0]] if asked else None, form.slots, {}, {}, "en-US", TODAY)
    sheet = Sheet(form, {}, Sealer(bytes, [], {}))
    start = time.process_time()
    if found := extractor(turn):
        sheet.take(found.slots, turn)
    ms = (time.process_time() - start) * 1000
    is_right = found and not found.intent and comparable(sheet.values) == comparable(labelled["labels"])
    outcome = "unread" if found is None else "right" if is_right else "wrong"
    account = f"{asked} {turn.message!r} gave {sheet.values}, for {labelled['labels']}"
    return Result(len(asked) == 1, outcome, ms, account)


def figures_of(results: list[Result]) -> dict[str, Any]:
    direct, other = (Counter(each.outcome for each in results if each.is_direct is wanted) for wanted in (True, False))
    times = sorted(each.ms for each in results)
    return {
        "direct": direct.total(),
        "right": direct["right"],
        "wrong": direct["wrong"],
        "other": other.total(),
        "other_right": other["right"],
        "other_wrong": other["wrong"],
        "p95_ms": round(times[len(times) * 95 // 100], 2) if times else 0,
    }


def row(name: str, part: str, figures: dict[str, Any]) -> str:
    def share(count: str, whole: str) -> str:
        return f"{figures[count]} ({figures[count] / max(figures[whole], 1):.1%})"

    direct = figures["direct"], share("right", "direct"), share("wrong", "direct")
    other = figures["other"], share("other_right", "other"), share("other_wrong", "other")
    return "| " + " | ".join(map(str, (f"`{name}`", part, *direct, *other, figures["p95_ms"]))) + " |"


def load(folder: Path) -> list[tuple[Form, dict[str, Any]]]:
    schema = json.loads((folder / "schema.json").read_text(encoding="utf-8"))
    forms = {each["service_name"]: form_for(each) for each in (schema.values() if isinstance(schema, dict) else schema)}
    lines = (folder / "turns.jsonl").read_text(encoding="utf-8").split("\n")
    return [(forms[each["service"]], each) for each in map(json.loads, filter(str.strip, lines))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--free", action="store_true", help="measure only the local extractor")
    parser.add_argument("--show", choices=["wrong", "unread"], help="list such turns of the first half")
    options = parser.parse_args()
    if options.folder is None:  # as in `make bench`
        return print("Skipped: give it a folder of Schema-Guided Dialogue turns.")
    try:
        turns = load(options.folder)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"{options.folder} needs a schema.json, and a turns.jsonl of its services: {error!r}")
    if not turns:
        parser.error("there are no turns to read")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    extractors = {"local_extractor": local_extractor} | ({} if options.free else {"OnnxExtractor": OnnxExtractor()})
    print("| Extractor | Turns | Direct | Right | Wrong | Other | Right | Wrong | p95, ms |\n|---|---|" + "--:|" * 7)
    for name, extractor in extractors.items():
        try:
            results = [judge(extractor, *each) for each in turns]
        except DefinitionError as error:
            sys.exit(f"{error}. Or pass --free.")
        half = len(results) // 2
        for part, some in (("First half", results[:half]), ("Second half", results[half:]), ("All", results)):
            print(row(name, part, figures_of(some)))
    sys.stderr.writelines(f"{each.account}\n" for each in results[:half] if each.outcome == options.show)
    return print(json.dumps({"extractor": name, **figures_of(results)}))


if __name__ == "__main__":
    main()
