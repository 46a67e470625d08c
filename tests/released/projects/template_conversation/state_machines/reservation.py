from functions.shared.bookings import Booking

from stepward import Transition, Workflow, stage


class Reservation(Workflow):
    proofs = ["details:book -> [book_table]"]

    @stage(initial=True, collect=Booking, digressions=["question"])
    async def details(self):
        return Transition.to("book")  # runs once every slot is filled

    @stage(tools=["look_up"])
    async def question(self):
        """Answer a question about the restaurant, such as parking or dogs."""
        return Transition.pop(await self.tools.look_up(question=self.message))

    @stage(tools=["book_table"])
    async def book(self):
        slots = self.slots
        booking = await self.tools.book_table(guests=slots.guests, sitting=slots.sitting, outside=slots.outside)
        self.say(f"You are booked: {booking.table}.")
        return Transition.complete(booking)
