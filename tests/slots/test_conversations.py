"""Collecting stages on the local cloud."""

from support.projects import script

PROJECT = {
    "flow": '''
    from typing import Literal
    from pydantic import field_validator
    from stepward import Breach
    from stepward.slots import Extraction, local_extractor

    class Place(BaseModel):
        town: str
        floor: int = Field(ge=0)

    class Details(BaseModel):
        name: str
        amount: Decimal = Field(le=5000)
        email: str = Field(pattern="^[^@ ]+@[^@ ]+$")
        use: Literal["private", "commercial", "racing"]
        day: date
        place: Place
        hurt: bool
        tip: int = Field(default=1, le=10)

        @field_validator("use")
        @classmethod
        def covered(cls, use):
            if use == "racing":
                raise Breach("racing is not covered")
            return use

    class Main(Workflow):
        @stage(initial=True, collect=Details, digressions=["faq"])
        async def intake(self):
            return Transition.to("later")

        @stage()
        async def faq(self):
            """Questions about cover."""
            return Transition.pop(f"About {self.message}")

        @stage()
        async def later(self):
            slots = self.slots
            return Transition.complete([slots.amount * 2, slots.day.month, slots.place.floor, slots.tip, slots])

    class Amount(BaseModel):
        amount: int = Field(le=5000)

    class Count(BaseModel):
        count: int

    class Small(BaseModel):
        amount: int = Field(le=10)

    class Steps(Workflow):
        @stage(initial=True)
        async def greet(self):
            self.say("Welcome.")
            return Transition.to("first")

        @stage(collect=Amount, on_refusal="sorry", max_turns=2)
        async def first(self):
            return Transition.to("second")

        @stage(collect=Count, tools=["look"], on_error="sorry")
        async def second(self):
            if self.slots.count == 0:
                return Transition.to("first", clear=["amount", "count"])
            if self.slots.count == 1:
                return Transition.to("third")
            await self.tools.look(key=str(10 // (self.slots.count - 13)))
            return Transition.complete([self.slots.count, await self.ask("Sure?")])

        @stage(collect=Small)
        async def third(self):
            return Transition.complete(self.slots.amount)

        @stage()
        async def sorry(self):
            return Transition.complete("sorry")

    def dozens(turn):
        return Extraction({"amount": 12}) if turn.message == "a dozen" else local_extractor(turn)

    class Both(Amount, Count):
        pass

    class Styled(Workflow):
        locale = "de-DE"

        @stage(
            initial=True,
            collect=Both,
            extractor=dozens,
            questions={"count": "Wie viele, {state.name}, bei {slots.amount}?"},
            templates={"invalid": "{Label} geht nicht."},
        )
        async def intake(self):
            return Transition.complete(self.slots)

    class Phrased(Workflow):
        @stage(initial=True, collect=Amount, phrasing="Be warm.")
        async def intake(self):
            return Transition.complete(self.slots.amount)
    '''
}
ALL = {
    "name": "Ada",
    "amount": 200,
    "email": "ada@example.com",
    "use": "private",
    "day": "2026-04-03",
    "place": {"town": "Leeds", "floor": 2},
    "hurt": True,
}


def begun(cloud, lacking, *turns):
    """A run that has been told all but `lacking` in its first message."""
    first = {"slots": {name: value for name, value in ALL.items() if name not in lacking}}
    return cloud.run(script(first, *turns, workflow="main"))


def said(run):
    return run.messages[-1]["content"]


def test_enum_number_date_pattern_and_no_need_no_model(shared):
    run = begun(shared, ALL, {"slots": {"name": "Ada", "place.town": "Leeds"}})
    assert run.missing_slots == ["name", "amount", "email", "use", "day", "place.town", "place.floor", "hurt"]
    for reply in ("Ada, of Leeds", "£1,200.50", "ada@example.com", "Private", "3 April 2026", "0", "no"):
        run.send(reply)
    slots = {**ALL, "amount": "1200.50", "place": {"town": "Leeds", "floor": 0}, "hurt": False}
    assert (run.status, run.slots, run.missing_slots) == ("completed", slots, [])
    assert run.result == ["2401.00", 4, 0, 1, slots]
    assert len(run.model_requests) == 2
    assert all(request.tools == () and request.output_schema for request in run.model_requests)


def test_a_first_message_that_has_everything_is_asked_nothing(shared):
    run = begun(shared, [])
    assert (run.status, len(run.messages)) == ("completed", 1)


def test_one_bad_leaf_is_asked_again_with_its_reason(shared):
    run = begun(shared, ["place", "name"], {"slots": {"place": {"town": "Hull", "floor": -1}}}).send("Hull, floor -1")
    assert (run.slots["place"], run.missing_slots) == ({"town": "Hull"}, ["name", "place.floor"])
    assert said(run) == (
        "I cannot accept that place floor: it should be greater than or equal to 0. What is the place floor?"
    )


def test_a_correction_works_and_a_bad_one_changes_nothing(shared):
    run = begun(shared, ["hurt"], {"slots": {"amount": 9000}}, {"slots": {"amount": 300}})
    run.send("Make the amount 9,000")
    assert run.slots["amount"] == "200"
    assert (
        said(run)
        == "I cannot accept that amount: it should be less than or equal to 5000. It stays 200. Hurt: yes or no?"
    )
    assert run.send("Then 300").slots["amount"] == "300"
    assert said(run) == "I have changed the amount to 300. Hurt: yes or no?"


def test_the_body_never_runs_straight_after_a_value_is_turned_down(shared):
    run = begun(shared, ["hurt"], {"slots": {"amount": 9000, "hurt": False, "tip": 50}})
    run.send("Nobody. And make it 9,000, with a tip of 50")
    assert (run.paused_for, run.missing_slots) == ("reply", [])
    assert "It stays 200." in said(run)
    assert said(run.send("keep it")) == "What is the tip?"
    assert run.send("5").result[:4] == ["400", 4, 2, 5]


def test_a_name_is_no_answer_to_a_question_about_email(shared):
    run = begun(shared, ["email"], {"slots": {"name": "John Smith"}}, {"slots": {"name": "Ada King"}})
    run.send("john smith")
    assert (run.slots["name"], said(run)) == ("Ada", "Sorry, I did not get that. What is the email?")
    assert run.send("Sorry, my name is really Ada King now").slots["name"] == "Ada King"


def test_a_models_null_or_broken_text_fills_nothing(shared):
    run = begun(shared, ["name"], {"slots": {"name": "null"}}, r'{"slots": {"name": "\ud800x"}}')
    assert run.send("not sure really").send("hmm well").missing_slots == ["name"]
    assert "broken character" in said(run)


def test_a_number_that_a_detector_takes_is_turned_down_with_the_cause(shared):
    run = shared.run({"workflow": "steps", "replies": ["5"]})
    for reply in ("4222222222222", "4,222,222,222,222"):
        assert "it looks like personal data (CARD)" in said(run.send(reply))
    assert run.slots == {"amount": 5}


def test_an_ambiguous_date_is_asked_about(shared):
    run = begun(shared, ["day"]).send("03/04/2026")
    assert said(run) == "That day could mean 3 April 2026 or 4 March 2026. What is the day?"
    assert run.send("4 March 2026").slots["day"] == "2026-03-04"
    assert len(run.model_requests) == 1


def test_the_model_decides_what_code_is_not_sure_of(shared):
    run = begun(shared, ["use"], {"slots": {"use": "private"}})
    assert said(run) == "What is the use: private, commercial or racing?"
    assert run.send("Not commercial, private").slots["use"] == "private"
    assert "Not commercial, private" in run.model_requests[1].messages[0].text


def test_an_answer_and_a_side_question_in_one_message(shared):
    run = begun(shared, ["amount", "hurt"], {"slots": {"amount": 75}, "intent": "faq"}).send("75. Is glass covered?")
    assert (run.slots["amount"], run.path) == ("75", ["intake", "faq", "intake"])
    assert [each["content"] for each in run.messages[-2:]] == ["About 75. Is glass covered?", "Hurt: yes or no?"]
    assert "faq: Questions about cover." in run.model_requests[1].system


def test_a_model_cannot_name_a_stage_that_is_no_digression_or_answer_in_prose(shared):
    run = begun(shared, ["hurt"], {"intent": "later"}, "I think so").send("Skip ahead").send("Hmm")
    assert (run.path, run.missing_slots) == (["intake"], ["hurt"])


def test_a_breach_keeps_the_good_values_and_not_its_own(shared):
    run = begun(shared, ["use", "hurt"], {"slots": {"use": "racing", "hurt": False}, "intent": "faq"}).send("A race")
    assert (run.status, run.error) == ("rejected", {"code": "breach", "message": "racing is not covered"})
    assert run.slots["hurt"] is False and "use" not in run.slots


def test_a_refusal_takes_its_edge_or_rejects(shared):
    run = begun(shared, ["hurt"], {"intent": "refusal"}).send("None of your business")
    assert (run.status, run.error["code"]) == ("rejected", "refusal")
    assert shared.run(script({"intent": "refuse"}, workflow="steps")).result == "sorry"


def test_the_first_message_is_read_once_and_a_reply_is_never_read_again(shared):
    run = shared.run(script({"slots": {"amount": 5}}, workflow="steps"))
    assert (run.slots, run.missing_slots) == ({"amount": 5}, ["count"])
    run.send("0")
    assert (run.stage, run.slots) == ("first", {})
    assert (run.send("7").slots, run.missing_slots) == ({"amount": 7}, ["count"])
    assert run.send("2").send("8").result == [2, "8"]
    assert (len(run.model_requests), len(shared.calls("look"))) == (1, 1)


def test_a_later_stage_holds_a_slot_to_its_own_validators(shared):
    run = shared.run({"workflow": "steps", "replies": ["50", "1"]})
    assert (run.stage, run.missing_slots) == ("third", ["amount"])
    assert "less than or equal to 10" in said(run)
    assert shared.run({"workflow": "steps", "replies": ["5", "1"]}).result == 5


def test_a_body_that_raises_loses_no_slot(shared):
    run = shared.run({"workflow": "steps", "replies": ["5", "13"]})
    assert (run.result, run.slots) == ("sorry", {"amount": 5, "count": 13})


def test_turns_run_out_and_a_resumed_run_asks_again(shared):
    run = shared.run({"workflow": "steps", "replies": ["9000", "9001"]})
    assert (run.status, run.error["code"]) == ("failed", "max_turns")
    assert said(run.resume()) == "What is the amount?"
    assert run.send("5").slots == {"amount": 5}


def test_own_extractor_questions_templates_and_locale(shared):
    run = shared.run({"workflow": "styled", "message": "a dozen", "context": {"name": "{label}"}})
    assert said(run) == "Wie viele, {label}, bei 12?"
    assert said(run.send("1,5")) == "Count geht nicht. Wie viele, {label}, bei 12?"
    assert run.send("1.200").result == {"amount": 12, "count": 1200}
    assert run.model_requests == []


def test_a_model_phrases_the_question_and_code_gives_the_reason(shared):
    run = shared.run({"workflow": "phrased", "model": [{"text": "How much?"}, {"text": "Less?"}], "replies": ["9000"]})
    assert said(run) == "I cannot accept that amount: it should be less than or equal to 5000. Less?"
    assert run.model_requests[0].system.endswith("Be warm.") and not run.model_requests[0].tools
    assert run.send("3").result == 3


def test_a_script_may_still_have_turns_for_messages_that_code_now_reads(shared):
    stale, needed = {"slots": {"amount": "200.00"}}, {"slots": {"amount": 250}}
    run = begun(shared, ["amount", "day", "hurt"], stale, needed, {"slots": {"day": "2024-05-01"}})
    assert run.send("Make it two hundred pounds").slots["amount"] == "200"
    assert run.send("Sorry, add fifty to that").slots["amount"] == "250"
    assert run.send("On May Day of 2024").slots["day"] == "2024-05-01"
    assert len(run.model_requests) == 3


def test_such_a_turn_is_not_the_answer_to_another_kind_of_request(shared):
    run = shared.run(script({"slots": {"amount": 9000}}, "How much, then?", workflow="phrased", message="Send $9,000"))
    assert said(run).endswith("How much, then?")
