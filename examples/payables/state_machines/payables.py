from datetime import timedelta
from decimal import Decimal

from functions.shared.invoices import Invoice, Match, Receipt

from stepward import Agent, ForEach, Transition, Workflow, stage

matcher = Agent(
    instructions="Look this invoice line up in order {state.bill.order}. It matches if the order has its item, "
    "at that price, and in at least that quantity.",
    tools=["find_order_line"],
    output=Match,
    max_turns=4,
)


class Payables(Workflow):
    proofs = ["reserve:receive -> [pay_invoice]", "receive:pay -> [pay_invoice]"]

    # However it goes wrong, the budget is given back, unless the invoice has been paid.
    on_cancel = "clean_up"
    on_error = "clean_up"
    on_timeout = "clean_up"
    on_approval_denied = "clean_up"
    on_policy_rejected = "clean_up"

    @stage(initial=True)
    async def read(self):
        if not self.files:
            return Transition.reject("no invoice is attached")
        bill = await self.generate("Copy out this invoice.", files=self.files, output=Invoice)
        if self.state.get("invoice") != f"{bill.vendor}/{bill.number}":
            return Transition.reject(f"the document is another invoice: {bill.vendor}/{bill.number}")
        return Transition.to("match", update={"bill": bill})

    match = ForEach(items="bill.lines", agent=matcher, save_as="matches", concurrency=8, then="reserve")

    @stage(tools=["find_order", "reserve_budget"], max_visits=1)
    async def reserve(self):
        bill = self.state.bill
        if wrong := [f"line {n}: {each.problem}" for n, each in enumerate(self.state.matches, 1) if not each.ok]:
            return Transition.reject("; ".join(wrong))
        await self.tools.find_order(order=bill.order)
        await self.tools.reserve_budget(order=bill.order, invoice=bill.number, amount=bill.total)
        return Transition.to("receive")

    @stage()
    async def receive(self):
        receipt = await self.wait_for("goods_received", Receipt, timeout=timedelta(days=30))
        if receipt.order != self.state.bill.order or receipt.value < Decimal(self.state.bill.total):
            return Transition.to("clean_up", update={"receipt": receipt})
        return Transition.to("pay", update={"receipt": receipt})

    @stage(tools=["pay_invoice"], max_visits=1)
    async def pay(self):
        bill = self.state.bill
        paid = await self.tools.pay_invoice(
            vendor=bill.vendor, invoice=bill.number, order=bill.order, amount=bill.total
        )
        return Transition.complete(paid)

    @stage(tools=["release_budget"])
    async def clean_up(self):
        await self.undo()
        return Transition.reject("the invoice was not paid")
