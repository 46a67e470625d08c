"""A project with a workflow for each way that a run meets files, signals, lists and its own clean-up."""

OFFICE = {
    "tools": '''
        @tool(undo="release")
        def reserve(amount: int) -> str:
            """Hold some budget."""
            return "held"

        @tool(requires_approval=True)
        def release(amount: int) -> str:
            """Give it back."""
            return "released"

        @tool(effect="read")
        def look() -> str:
            """Look."""
            return "seen"

        @tool
        def pay(amount: int) -> str:
            """Pay."""
            return "paid"
    ''',
    "policy": """
        @rule(tools=["pay"])
        def chased(call, run):
            hours = {"remind_after": timedelta(hours=1), "escalate_after": timedelta(hours=2)}
            return Decision.interrupt("a payment", group="buyers", escalate_to="controllers", **hours)

        @rule(tools=["look"])
        def held(call, run):
            return Decision.interrupt("a look") if run.state.get("hold") else None
    """,
    "model": """
        from stepward.models import ScriptedModel

        model = ScriptedModel({"checker": [{"text": "Let me see.", "calls": [{"name": "look"}]}, {"text": "Fine."}]})
    """,
    "flow": """
        from stepward import ForEach

        class Receipt(BaseModel):
            boxes: int
            note: str | None = "none given"

        class Order(Workflow):
            on_cancel = "clean_up"

            @stage(initial=True, tools=["reserve"])
            async def receive(self):
                await self.tools.reserve(amount=5)
                receipt = await self.wait_for("goods", Receipt, timeout=timedelta(days=3))
                return Transition.to("settle", update={"receipt": receipt})

            @stage(tools=["pay"])
            async def settle(self):
                return Transition.complete(await self.tools.pay(amount=5))

            @stage(tools=["release"])
            async def clean_up(self):
                await self.undo()
                return Transition.reject("not paid")

        class Papers(Workflow):
            @stage(initial=True)
            async def gather(self):
                await self.ask("Anything else?")
                await self.ask("Are you sure?")
                return Transition.complete("filed")

        checker = Agent(instructions="Check it.", tools=["look"])

        class Lines(Workflow):
            check = ForEach(initial=True, items="lines", agent=checker, save_as="checked", concurrency=2)

        class Nap(Workflow):
            @stage(initial=True)
            async def doze(self):
                await self.sleep(3600)
                return Transition.complete("awake")
    """,
}
#: Every byte, and each kind of line ending where a form's parser might take it for its own.
PDF = b"%PDF-1.4\r\n--\r\n" + bytes(range(256)) + b"\r\r\n\n\r"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(8) + b"\r\n"
