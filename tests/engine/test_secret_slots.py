"""A Vaulted answer cannot rewrite the choice that a validator makes about it."""

PROJECT = {
    "flow": """
        from typing import Literal
        from pydantic import model_validator
        from stepward import Vaulted

        class Caller(BaseModel):
            word: Vaulted[str]
            standing: Literal["known", "blocked"] = "known"

            @model_validator(mode="after")
            def judged(self):
                self.standing = "known" if self.word == "swordfish" else "blocked"
                return self

        class Gate(Workflow):
            @stage(collect=Caller)
            async def verify(self):
                return Transition.reject("no") if self.slots.standing == "blocked" else Transition.complete()
    """
}


def test_a_secret_that_is_spelt_like_a_choice_leaves_it_alone(bench):
    for word, status in (("blocked", "rejected"), ("swordfish", "completed")):
        run = bench.start("gate", message="")
        assert run.send(run.sealer.token("SECRET", word)).status == status
