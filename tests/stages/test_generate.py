"""How `self.generate(output=...)` reads an answer, now and in a body that an earlier release began."""

from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from stepward.journal.state import Lane, Run
from stepward.kinds.code import answers
from stepward.kinds.code.replay import Visit


class Sum(BaseModel):
    amount: Decimal = Decimal(0)


#: Each request's digest as the first release made it, and its result. It took the misspelt field, and paid 0.
RELEASED = {
    "929c2b321ead53a7ba78999d4d468d38": "Five.",
    "64d8e4de3f3c27f70c3808dc8877fe6e": '{"amout": "5"}',
    "d1dc55c183f0e18159ea157e458e7112": [{"status": "ok", "data": "paid"}],
}


def test_a_body_replays_as_it_was_recorded_and_its_next_answer_is_strict():
    rounds = [{"request": {"digest": digest, "what": ""}, "result": result} for digest, result in RELEASED.items()]

    def next_request():
        async def body():
            await visit.tools.pay(amount=(await visit.generate("How much?", Sum, ())).amount)
            await visit.generate("And a tip?", Sum, ())

        visit = Visit(Run("r"), Lane("work", rounds=rounds), 0, None, [])
        return visit.play(body)[0]

    assert next_request()["prompt"] == "And a tip?"
    rounds.append({"request": next_request()["replayed"], "result": '{"amout": "5"}'})
    assert "amout: There is no such field" in next_request()["prompt"]


@pytest.mark.parametrize("text", ['"abc"', "abc", '```json\n"abc"\n```'])
def test_bounded_text_may_come_in_quotes(text):
    assert answers.read(TypeAdapter(Annotated[str, Field(max_length=3)]), text) == "abc"
