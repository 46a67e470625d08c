"""The stack, whose slots are whose, and that no conversation loses a valid slot."""

import copy
import json
import random

import pytest

from stepward.engine import advance
from stepward.engine.judge import Judge
from stepward.engine.step import Step
from stepward.engine.verdicts import Policy
from stepward.journal.fold import Draft
from stepward.kinds import KINDS
from support.projects import script

PROJECT = {
    "flow": '''
    from stepward.slots import Extraction

    def as_written(turn):
        """The tests say what each message means."""
        import json
        return Extraction(**json.loads(turn.message))

    class Place(BaseModel):
        floor: int = Field(ge=0, le=99)
        room: int = Field(ge=0, le=99)

    class Parent(BaseModel):
        amount: int = Field(ge=0, le=99)
        place: Place
        last: int

    class Child(BaseModel):
        amount: int
        years: int = Field(ge=0, le=99)

    class Side(Workflow):
        @stage(
            initial=True,
            collect=Parent,
            extractor=as_written,
            digressions=["faq", "quote", "amend", "expert"],
            max_turns=500,
        )
        async def intake(self):
            return Transition.complete(self.slots)

        @stage(max_visits=500)
        async def faq(self):
            return Transition.pop("An answer.")

        @stage(collect=Child, extractor=as_written, digressions=["faq", "quote"], max_visits=500, max_turns=500)
        async def quote(self):
            return Transition.pop(f"{self.slots.amount} over {self.slots.years}")

        @stage(collect=Child, extractor=as_written, allow_slot_overrides=True)
        async def amend(self):
            return Transition.pop()

        expert = Agent("Answer.")

    class Open(Workflow):
        @stage(initial=True, collect=Parent, extractor=as_written, digressions=["quote"], allow_slot_overrides=True)
        async def intake(self):
            return Transition.complete(self.slots)

        @stage(collect=Child, extractor=as_written)
        async def quote(self):
            return Transition.pop()
    '''
}


def meaning(intent=None, **slots):
    return json.dumps({"slots": slots, "intent": intent})


def begun(cloud, workflow="side", *turns):
    return cloud.run(script(*turns, workflow=workflow, message=meaning(amount=20)))


def test_a_child_has_its_own_copy_of_its_parents_slot_and_starts_afresh(shared):
    run = begun(shared).send(meaning("quote"))
    assert (run.stage, run.missing_slots) == ("quote", ["amount", "years"])
    run.send(meaning("faq", amount=500))
    assert (run.stage, run.slots, run.missing_slots) == ("quote", {"amount": 20}, ["years"])
    run.send(meaning(years=3))
    assert [each["content"] for each in run.messages[-2:]] == ["500 over 3", "What is the place floor?"]
    assert (run.stage, run.slots) == ("intake", {"amount": 20, "years": 3})
    assert run.send(meaning("quote")).missing_slots == ["amount", "years"]


@pytest.mark.parametrize(("workflow", "child"), [("side", "amend"), ("open", "quote")])
def test_an_override_must_pass_the_parents_validators_and_waits_for_the_child_to_finish(shared, workflow, child):
    run = begun(shared, workflow).send(meaning(child)).send(meaning(amount=500))
    assert "less than or equal to 99" in run.messages[-1]["content"]
    assert run.send(meaning(amount=50)).slots == {"amount": 20}
    assert (run.send(meaning(years=1)).stage, run.slots) == ("intake", {"amount": 50, "years": 1})


def test_an_agent_answers_a_side_question_and_the_last_answer_waits_for_it(shared):
    run = begun(shared, "side", "It is covered.").send(meaning("expert", place={"floor": 1, "room": 2}, last=3))
    assert (run.path, run.messages[-1]["content"]) == (["intake", "expert", "intake"], "It is covered.")
    assert run.result == {"amount": 20, "place": {"floor": 1, "room": 2}, "last": 3}


def test_overflowing_the_stack_is_a_recorded_error_that_loses_nothing(shared):
    run = begun(shared)
    for _ in range(4):
        run.send(meaning("quote"))
    assert (run.status, run.error["code"], run.slots) == ("failed", "digression_overflow", {"amount": 20})
    assert "3 deep at most" in run.facts("ended")[0]["error"]["message"]
    run.resume()
    for _ in range(3):
        run.send(meaning(amount=1, years=1))
    assert (run.stage, run.slots["amount"]) == ("intake", 20)


class InMemory:
    """A copy of a waiting run, moved on by the real stage handler and policy, with no storage or machine between."""

    def __init__(self, cloud, run_id):
        self.run = copy.deepcopy(cloud.time.load(run_id))
        self._manifest, self._now = cloud.deployment.compiled.manifests["side"], cloud.time.now()
        self._stage = cloud.lambdas.functions[cloud.deployment.arn("stage")].warm[0]

    def _step(self):
        return Step(Draft(self.run, self._now), self._manifest, KINDS)

    def send(self, text):
        self._step().add({"type": "message", "text": text})
        while self.run.status == "running":
            advance.decide(self._step(), Judge(Policy([], [], None, None), lambda *_: []), {})
            if self.run.main.route["route"] == "stage":
                (step := self._step()).add(self._stage._work(step, {}))


def test_no_sequence_of_digressions_and_bad_values_loses_a_valid_slot(shared):
    run_id, depths = begun(shared).run_id, set()
    for seed in range(100):
        rng, talk, expected = random.Random(seed), InMemory(shared, run_id), {"amount": 20}
        run = talk.run
        for _ in range(25):
            names = rng.sample(["amount", "place.floor", "place.room", "years"], rng.randint(0, 3))
            given = {name: rng.choice([*rng.sample(range(100), 4), 100, -1, "many", None, [1]]) for name in names}
            intent = rng.choice([None, None, "faq", "quote", "nowhere"]) if len(run.stack) < 3 else None
            if not run.stack:
                expected |= {name: value for name, value in given.items() if value in range(100) and name != "years"}
            talk.send(meaning(intent, **given))
            held = {"amount": run.slots["amount"], **{f"place.{k}": v for k, v in run.slots.get("place", {}).items()}}
            assert (run.paused_for, held) == ("reply", expected), seed
            depths.add(len(run.stack))
        while run.stack:
            talk.send(meaning(amount=777, years=1))
        assert run.slots["amount"] == expected["amount"], seed
        assert run.missing_slots == [name for name in ("place.floor", "place.room", "last") if name not in expected]
    assert depths == {0, 1, 2, 3}
