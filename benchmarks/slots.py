"""Times both passes of a turn that answers one slot: reading and validating the reply, then the next question.

Run: .venv/bin/python benchmarks/slots.py
"""

import statistics
import time
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Literal

from pydantic import BaseModel, Field

from stepward import stage
from stepward.kinds.collect.sheet import Sheet
from stepward.slots import Turn, local_extractor
from stepward.slots.form import form_of
from stepward.slots.wording import Wording
from stepward.vault.sealer import Sealer

REPEATS = 2000
REPLIES = {
    "use": "It was private, thanks",
    "estimate": "£1,200.50",
    "day": "3rd of April 2026",
    "policy": "My policy number is pol-204817.",
    "injuries": "no",
}


class Claim(BaseModel):
    use: Literal["private", "commercial", "hire"]
    estimate: Decimal = Field(gt=0, le=50_000)
    day: date
    policy: str = Field(pattern=r"^POL-\d{6}$")
    injuries: bool


OPTIONS = stage(collect=Claim, questions={"estimate": "What will the repair cost, {state.name}?"})


def read(name: str) -> None:
    form = form_of(Claim)
    turn = Turn(REPLIES[name], form.slots[name], form.slots, {}, {}, "en-GB", date(2026, 6, 1))
    sheet = Sheet(form, {}, Sealer(bytes, [], {}))
    sheet.take(local_extractor(turn).slots, turn)
    assert name in sheet.values


def ask(name: str) -> None:
    assert Wording(OPTIONS, {}, {"name": "Ada"}).question(form_of(Claim).slots[name]).endswith("?")


def milliseconds(work: Callable[[], None]) -> list[float]:
    """The processor time of the first call, and the median and 99th percentile of the rest."""
    times = []
    for _ in range(REPEATS + 1):
        start = time.thread_time()
        work()
        times.append((time.thread_time() - start) * 1000)
    return [times[0], statistics.median(times[1:]), statistics.quantiles(times[1:], n=100)[98]]


def main() -> None:
    print("| Reply | Pass 1: first, ms | median | p99 | Template: first, ms | median | p99 |\n|---|" + "--:|" * 6)
    for name, reply in REPLIES.items():
        figures = [*milliseconds(partial(read, name)), *milliseconds(partial(ask, name))]
        print(f"| {reply} | {' | '.join(f'{each:.3f}' for each in figures)} |")


if __name__ == "__main__":
    main()
