from support.projects import call, refused, script

PROJECT = {
    "flow": """
        from datetime import timedelta

        class Size(BaseModel):
            metres: Decimal

        class Everything(Workflow):
            @stage(tools=["look", "pay"])
            async def work(self):
                self.say("Starting.")
                opening, began, ticket = self.message, self.now(), self.uuid()
                name = await self.ask("Name?")
                await self.tools.pay(amount=Decimal("0.1"), to=str(ticket))
                await self.sleep(timedelta(hours=2))
                size = await self.generate("How long?", output=Size)
                poem = await self.generate(f"A poem for {name}")
                hours = (self.now() - began) // timedelta(hours=1)
                return Transition.complete([opening, self.message, ticket, size.metres, poem, hours])

        class Gathered(Workflow):
            @stage(tools=["look"])
            async def work(self):
                async def twice(key):
                    return await self.tools.look(key=await self.tools.look(key=key))

                return Transition.complete(await asyncio.gather(twice("a"), twice("b"), self.ask("And?")))

        class Typed(Workflow):
            class State(BaseModel):
                count: int = Field(0, le=5)
                size: Size | None = None

            @stage(initial=True)
            async def work(self):
                return Transition.to("measure", update={"count": int(self.message)}, clear=["draft"])

            measure = Agent(instructions="Measure.", output=Size, save_as="size")
    """
}


def test_a_body_is_replayed_with_what_it_was_told(shared):
    scenario = script('{"metres": "far"}', '{"metres": 2.5}', "Roses.", workflow="everything", replies=["Ann"])
    run = shared.run(scenario)
    (payment,) = shared.calls("pay")
    assert run.result == ["Hello", "Ann", payment["to"], "2.5", "Roses.", 2]
    assert [message["content"] for message in run.messages] == ["Hello", "Starting.", "Name?", "Ann"]
    assert [request.tools for request in run.model_requests] == [()] * 3
    assert "metres" in run.model_requests[1].messages[0].text


def test_gather_makes_one_batch_of_each_round(shared):
    run = shared.run(script(workflow="gathered", replies=["c"]))
    assert run.result == ["value of value of a", "value of value of b", "c"]
    assert [len(fact["call_ids"]) for fact in run.facts("dispatched")] == [2, 2]


def test_the_state_is_validated_at_the_start_and_on_every_change(shared):
    with refused(422, "invalid_state", match="count"):
        shared.run({"workflow": "typed", "context": {"count": "many"}})
    run = shared.run({"workflow": "typed", "message": "9"})
    assert (run.error["code"], run.state, run.path) == ("error", {"count": 0, "size": None}, ["work"])
    run = shared.run({**script('{"metres": 3}', workflow="typed", context={"draft": "x"}), "message": "4"})
    assert (run.status, run.state) == ("completed", {"count": 4, "size": {"metres": "3"}})


def test_generate_ignores_calls_that_were_never_offered(shared):
    run = shared.run(
        script({"text": '{"metres": 1}', "calls": [call("pay", amount=9)]}, "x", workflow="everything", replies=["A"])
    )
    assert (run.status, len(shared.calls("pay"))) == ("completed", 1)
