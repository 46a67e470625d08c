"""Forms of several trades, and replies to them. The replies are model-written and model-labelled.

A line is `form.asked | message | what it gives`. With nothing after the message, no value may be taken from it.
"""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from stepward.kinds.collect.sheet import Sheet
from stepward.slots import Meanings, Turn
from stepward.slots.form import form_of
from stepward.vault.sealer import Sealer


class Bank(BaseModel):
    account: Literal["checking", "savings"] = Field(description="Which account should we use?")
    amount: Decimal = Field(description="How much do you want to transfer?")
    payee: str = Field(description="Who is it for?")


class Transfer(BaseModel):
    amount: Decimal = Field(description="How much do you want to move?")
    from_account: Literal["checking", "savings"] = Field(description="Which account should it come from?")


class Coach(BaseModel):
    from_city: str = Field(description="The city where the journey starts")
    to_city: str = Field(description="The city where the journey ends")
    day: date = Field(description="The day of travel")
    travellers: int = Field(description="The number of tickets to buy")
    fare: Literal["first class", "standard class"] = Field(description="The class of the tickets")


class Hotel(BaseModel):
    city: str = Field(description="Where do you want to stay?")
    nights: int = Field(description="How many nights?")
    rooms: Literal["1", "2", "3"] = Field(description="How many rooms?")
    view: Literal["sea", "garden"] = Field(description="Which view would you like?")
    smoking: bool = Field(description="Do you smoke?")
    guest_name: str = Field(description="Whose name is the booking in?")


class Gift(BaseModel):
    recipient: str = Field(description="Who will get the voucher?")
    value: Decimal = Field(description="What should it be worth, in pounds?")
    delivery: Literal["email", "post"] = Field(description="How should it be delivered?")
    paid_with: Literal["gift card", "store credit", "bank card"] = Field(description="How will you pay?")
    wrapped: bool = Field(description="Should we wrap it?")
    note: str = Field(description="What should the message say?")


class Swap(BaseModel):
    seat: Literal["aisle", "window"] = Field(description="The seat of the user")
    passenger_seat: Literal["aisle", "window"] = Field(description="The seat of the other passenger")
    fee: Decimal = Field(description="The money that is offered")


class Motor(BaseModel):
    policy: str = Field(pattern=r"^POL-\d{6}$", description="What is your policy number, such as POL-123456?")
    day: date = Field(description="When did it happen?")
    street: str = Field(description="Which street were you on?")
    town: str = Field(description="In which town?")
    use: Annotated[
        Literal["private", "commercial"],
        Meanings({"private": "shopping, visiting family, a holiday", "commercial": "deliveries, carrying customers"}),
    ] = Field(description="Was the journey private or commercial?")
    injuries: bool = Field(description="Was anyone hurt?")
    estimate: Decimal = Field(description="What will the repair cost?")


class Flight(BaseModel):
    to_city: str = Field(description="Where are you flying to?")
    departure_date: date
    return_date: date
    cabin: Literal["economy", "business", "first"]
    bags: int = Field(description="How many bags?")
    seat: Literal["aisle", "window"]
    booking: str = Field(pattern=r"^B-\d{4}$")
    budget: Decimal
    note: str


FORMS = {model.__name__.lower(): form_of(model) for model in (Bank, Transfer, Coach, Hotel, Gift, Swap, Motor, Flight)}
INTENTS = {
    "motor": {
        "handbook": "Answer a question about the policy, such as the excess or a courtesy car.",
        "garages": "Find an approved garage nearby.",
    },
    "hotel": {"amenities": "Answer a question about the hotel, such as parking, breakfast or the pool."},
}

#: Code alone reads these.
PLAIN = """
bank.account | In checking. | account=checking
bank.account | Use my savings account, please. | account=savings
bank.account | I'd like to know about my savings account. | account=savings
bank.account | Take it out of checking. | account=checking
bank.amount | Send $1,210. | amount=1210
bank.amount | two hundred and fifty dollars | amount=250
bank.amount | a thousand and one bucks | amount=1001
bank.amount | twelve hundred | amount=1200
bank.amount | Transfer 75 euros from my savings. | amount=75, account=savings
bank.amount | Could you send him forty-five dollars? | amount=45
bank.amount | A total of $90. | amount=90
bank.amount | It should be $90. | amount=90
bank.amount | $90 should do. | amount=90
coach.travellers | We need three tickets. | travellers=3
coach.travellers | Two people, first class. | travellers=2, fare=first class
coach.travellers | There are four of us. | travellers=4
coach.fare | Standard is fine. | fare=standard class
coach.day | I want to travel on 3 April 2026. | day=2026-04-03
coach. | 2 tickets for 3 April 2026, standard class | travellers=2, day=2026-04-03, fare=standard class
hotel.nights | 3 nights and 2 rooms | nights=3, rooms=2
hotel.rooms | Just one room, thanks. | rooms=1
hotel.view | I'll have the sea view. | view=sea
hotel.smoking | No, I don't smoke. | smoking=False
gift.value | Make it fifty quid, by post. | value=50, delivery=post
gift.paid_with | I will pay with my gift card. | paid_with=gift card
gift.paid_with | Use store credit for this. | paid_with=store credit
gift.paid_with | Put it on my bank card. | paid_with=bank card
flight.cabin | I'll go for economy. | cabin=economy
flight.return_date | I return on 3 April 2026. | return_date=2026-04-03
gift.delivery | By email, please. | delivery=email
motor.policy | Sure, the policy is POL-204817. | policy=POL-204817
motor.day | It happened yesterday. | day=2026-05-31
motor.use | It was a private journey. | use=private
motor.injuries | No, nobody was hurt. | injuries=False
motor.estimate | The repair will cost twelve hundred pounds. | estimate=1200
"""

#: These need the sentence model.
SENSED = """
bank.payee | To Farah. | payee=Farah
bank.payee | Nikhil | payee=Nikhil
bank.payee | Please send it to Weiming. | payee=Weiming
bank.payee | I want to pay my sister Olga. | payee=Olga
bank.payee | It's for Tom Baker. | payee=Tom Baker
bank.payee | I'd like it sent to Hamid. | payee=Hamid
bank.amount | Send Greg 40 dollars. | amount=40, payee=Greg
bank.amount | Send $40 to Rashid from checking. | amount=40, payee=Rashid, account=checking
bank.amount | Charge $40. | amount=40
bank.account | Proceed with my savings account. | account=savings
coach.to_city | I'm going to Denver. | to_city=Denver
coach.from_city | I'm leaving from Cardiff. | from_city=Cardiff
coach.from_city | From Leeds to Norwich, please. | from_city=Leeds, to_city=Norwich
hotel.city | In San Jose. | city=San Jose
hotel.city | I want to stay in Munich for 3 nights. | city=Munich, nights=3
hotel.guest_name | My name is Rachel Adams. | guest_name=Rachel Adams
hotel.nights | Is there parking at the hotel? | intent=amenities
gift.recipient | It is for Siobhan. | recipient=Siobhan
motor.street | Mill Lane in Leeds. | street=Mill Lane, town=Leeds
motor.use | I was going shopping. | use=private
motor.use | I was delivering parcels. | use=commercial
motor.use | Private. Do I get a courtesy car? | use=private, intent=handbook
motor.estimate | How much is my excess? | intent=handbook
motor.estimate | Where can I find a garage? | intent=garages
"""

#: Each is read as labelled, or is left to the model.
TRAPS = """
bank. | I want to know my balance.
bank. | What about savings?
bank. | How much is in savings
bank. | Thanks, that's all for checking.
bank. | I was just checking, thanks.
bank. | Ok, so $500. | amount=500
bank. | Great, I am fine with $500 in it.
bank. | That is good savings.
bank. | Thank you for checking.
bank. | Wow, $5,000 is great.
bank. | $5,000 is good to see.
bank. | I want to pay Greg. | payee=Greg
bank. | Send $50 to him for the 3 tickets.
bank.account | Don't use checking
bank.account | dont use checking
bank.account | Is checking free?
bank.account | is checking free
bank.account | Checking?
bank.account | Anything but savings.
bank.account | Avoid my savings.
bank.account | Leave my savings alone.
bank.account | I closed my savings account.
bank.account | Close my savings account.
bank.account | Empty my savings.
bank.account | Freeze my checking account.
bank.account | My checking is empty.
bank.account | I'm checking.
bank.account | Just checking.
bank.account | I used to use savings.
bank.account | I'd like to know about savings.
bank.account | Tell me about savings.
bank.account | Keep it out of savings.
bank.account | I want out of savings.
bank.account | Savings or checking.
bank.account | Savings. No, checking. | account=checking
bank.account | From savings to checking.
bank.account | My wife's savings.
bank.account | Savings, and send it to dave | account=savings, payee=dave
bank.account | Savings, and make it 50 | account=savings, amount=50
bank.account | Should it be savings
bank.account | It should have been savings.
bank.account | I need to go check my savings.
bank.account | Let me check my savings.
bank.account | I should do some checking.
bank.account | I'll do some checking.
bank.account | I need to do the checking.
bank.account | I need my savings. | account=savings
bank.account | Checking...
bank.account | I'm good with checking. | account=checking
bank.account | I love savings. | account=savings
bank.account | His savings.
bank.amount | not 500, 50 | amount=50
bank.amount | 500 or so, I'll check
bank.amount | 500, I'll check
bank.amount | About 500.
bank.amount | 500ish
bank.amount | 5k | amount=5000
bank.amount | 5 grand | amount=5000
bank.amount | 1.5 million | amount=1500000
bank.amount | 50 cents | amount=0.50
bank.amount | ten dollars fifty | amount=10.50
bank.amount | ten dollars and fifty cents | amount=10.50
bank.amount | two fifty
bank.amount | twenty twenty
bank.amount | one two three
bank.amount | a few hundred
bank.amount | hundreds
bank.amount | one and a half thousand | amount=1500
bank.amount | two point five | amount=2.5
bank.amount | twenty first
bank.amount | minus fifty | amount=-50
bank.amount | 50%
bank.amount | Half of 500. | amount=250
bank.amount | Add $50.
bank.amount | Take $50 off.
bank.amount | Take out $50 of the fee.
bank.amount | Leave $50 in it.
bank.amount | Keep $50.
bank.amount | All but $50.
bank.amount | Up to $50.
bank.amount | Send over $50.
bank.amount | $50 a month.
bank.amount | $50 and $60.
bank.amount | $50 to $60.
bank.amount | I have $50.
bank.amount | I sent $50.
bank.amount | I was sent $50.
bank.amount | He sent me $50.
bank.amount | There is $50 in my savings.
bank.amount | Request $50 from Greg.
bank.amount | Get $50 from Greg.
bank.amount | Greg needs to send me $50.
bank.amount | Send it at 5.
bank.amount | Give me 5.
bank.amount | One moment.
bank.amount | Give me a second.
bank.amount | Send $50 on Friday.
bank.amount | Send $50 to Mom. | amount=50, payee=Mom
bank.amount | Send $50 to will. | amount=50, payee=will
bank.amount | Send Will $50. | amount=50, payee=Will
bank.amount | Send $50 to Greg and Olga.
bank.amount | I want $50 from Greg.
bank.amount | I want you to give me $50.
bank.amount | Greg will send $50.
bank.amount | Greg is to pay me $50.
bank.amount | It was $50. | amount=50
bank.amount | Was it $50
bank.amount | You want $50
bank.amount | Send 50 Canadian dollars.
bank.amount | Send 50 to 60.
bank.amount | Send $50 to 12345678.
bank.amount | Send $50 in euros.
bank.amount | Send $5 0.
bank.amount | Send $1, 200.
bank.amount | Send $1 200. | amount=1200
bank.amount | Send one, two hundred
bank.amount | Send it to the one.
bank.amount | Send one. | amount=1
bank.amount | Send a second one.
bank.amount | That one.
bank.amount | Send a 50. | amount=50
bank.amount | Send some 50 dollars.
bank.amount | Send like 50.
bank.amount | I'd go 50/50.
bank.amount | Send $50 to me.
bank.amount | Send -50. | amount=-50
bank.amount | Send $50.00. | amount=50.00
bank.amount | Send $.50 | amount=0.50
bank.amount | Send .5 | amount=0.5
bank.amount | Send 50. 50.
bank.amount | Send $50 now and then.
bank.amount | Send $50...
bank.amount | Send $50 😂
bank.amount | nineteen ninety nine
bank.amount | one fifty
bank.amount | a hundred fifty | amount=150
bank.amount | two hundred thousand | amount=200000
bank.amount | one thousand two | amount=1002
bank.amount | oh five
bank.amount | oh
bank.amount | o
bank.amount | nought | amount=0
bank.amount | five hundred hundred
bank.amount | a dollar | amount=1
bank.amount | a million and a half
bank.amount | two dozen
bank.amount | five thousand thousand
bank.amount | fifty point
bank.amount | point five
bank.amount | one hundred and
bank.amount | plus fifty
bank.amount | twenty-one hundred | amount=2100
bank.amount | Yeah right, $5,000.
bank.amount | $50 is a good amount | amount=50
bank.amount | I need to see $50
bank.amount | $50 should be in it.
bank.amount | There will be 50. | amount=50
bank.payee | Not Greg.
bank.payee | Greg?
bank.payee | Who is Greg
bank.payee | Greg's mother.
bank.payee | Ask Greg.
bank.payee | From Greg.
bank.payee | It is with Greg.
bank.payee | I'm Greg.
bank.payee | This is Greg.
bank.payee | Thanks Alexa.
bank.payee | Hi Greg.
bank.payee | Thank you, Greg.
bank.payee | To Mr Patel. | payee=Mr Patel
bank.payee | To Uncle Greg. | payee=Greg
bank.payee | To Greg Van der Berg. | payee=Greg Van der Berg
bank.payee | To Mary Jo smith. | payee=Mary Jo smith
bank.payee | To Savings.
bank.payee | Send it Monday.
bank.payee | Send it to London.
bank.payee | Nevermind.
bank.payee | Goodnight.
bank.payee | Representative
bank.payee | Whichever
bank.payee | Ciao
bank.payee | Pardon
bank.payee | Dunno
bank.payee | Abort
bank.payee | Seriously
bank.payee | Asdfgh
bank.payee | Send it to Dad.
bank.payee | Send it to my mom. | payee=mom
bank.payee | Send it to Greg Savings.
bank.payee | Send it to Greg at Barclays.
bank.payee | Send it to Greg in Leeds.
bank.payee | Send it to Greg, Olga.
bank.payee | Send it to Greg Tomorrow.
bank.payee | Send Greg Fifty Dollars | payee=Greg, amount=50
bank.payee | Send it to Greg Monday.
bank.payee | Greg Thanks | payee=Greg
bank.payee | Greg Cancel
bank.payee | Not Sure
bank.payee | Good Morning
bank.payee | Never Mind
bank.payee | Call Greg
bank.payee | Forget Greg.
bank.payee | Pay Greg. | payee=Greg
bank.payee | Wire Greg. | payee=Greg
bank.payee | Probably Greg.
bank.payee | Definitely Greg. | payee=Greg
bank.payee | Send it to Mary-Jane O'Neil. | payee=Mary-Jane O'Neil
bank.payee | Send it to José. | payee=José
bank.payee | Send it to John Smith Jr. | payee=John Smith Jr
bank.payee | Send it to Greg's.
bank.payee | Greg is my payee. | payee=Greg
bank.payee | Greg is the one. | payee=Greg
bank.payee | Greg will pay.
bank.payee | Greg, send it to me.
bank.payee | I want to get it from Greg.
bank.payee | I'll go to Greg. | payee=Greg
coach.day | The day after tomorrow. | day=2026-06-03
coach.day | A week from tomorrow. | day=2026-06-09
coach.day | By tomorrow.
coach.fare | First, what is the price?
coach.fare | I want to go first.
coach.from_city | I'm going to Denver. | to_city=Denver
coach.from_city | I'm leaving for Denver. | to_city=Denver
coach.from_city | I need tickets for Denver. | to_city=Denver
coach.from_city | Leeds. | from_city=Leeds
coach.from_city | Leeds to Cardiff. | from_city=Leeds, to_city=Cardiff
coach.to_city | I'm leaving Denver. | from_city=Denver
coach.to_city | I'm in Denver. | from_city=Denver
coach.to_city | Via Denver.
coach.to_city | Leeds, Denver.
coach.to_city | Portland, Oregon.
coach.to_city | Anywhere.
coach.to_city | Home.
coach.to_city | Nearby
coach.to_city | To Denver with Greg.
coach.to_city | Get me out of Leeds. | from_city=Leeds
coach.to_city | I want to go from Leeds. | from_city=Leeds
coach.to_city | Leeds to Cardiff. | from_city=Leeds, to_city=Cardiff
coach.to_city | To Leeds, UK.
coach.to_city | To Stoke on Trent. | to_city=Stoke on Trent
coach.to_city | To St. Louis. | to_city=St. Louis
coach.to_city | To Rio de Janeiro. | to_city=Rio de Janeiro
coach.to_city | To Denver Tuesday.
coach.travellers | Me and two friends. | travellers=3
coach.travellers | Me and two people. | travellers=3
coach.travellers | 2 and me. | travellers=3
coach.travellers | Two adults and a child. | travellers=3
coach.travellers | I want the 4 o'clock.
coach.travellers | $40
coach.travellers | Just me. | travellers=1
coach.travellers | It's for two. | travellers=2
coach.travellers | One for me. | travellers=1
coach.travellers | One for me and one for him. | travellers=2
coach.travellers | I am 40.
coach.travellers | I'm 40.
coach.travellers | We are 4. | travellers=4
coach.travellers | I want to travel at 4.
coach.travellers | 2 first class | travellers=2, fare=first class
coach.travellers | 2 first class and 1 standard class
gift.delivery | Email me the receipt.
gift.delivery | I'll post it. | delivery=post
gift.note | Happy birthday Greg | note=Happy birthday Greg
gift.note | To Greg | note=To Greg
gift.note | Is there a limit?
gift.paid_with | My gift card expired.
gift.paid_with | Card.
gift.paid_with | Send him a gift card.
gift.recipient | Greg, by post, £20. | recipient=Greg, delivery=post, value=20
gift.value | $50
gift.value | £50, wrapped. | value=50, wrapped=True
gift.value | £20 with a message.
gift.value | £20, and wrap it. | value=20, wrapped=True
hotel.city | I am from Leeds.
hotel.guest_name | It's in Leeds. | city=Leeds
hotel.guest_name | Paris Hilton | guest_name=Paris Hilton
hotel.nights | 2 weeks | nights=14
hotel.nights | 2 rooms | rooms=2
hotel.nights | For two people.
hotel.nights | 3 nights, smoking. | nights=3, smoking=True
hotel.nights | 3 nights in paris. | nights=3, city=paris
hotel.nights | One room for 2 people
hotel.nights | 2 guests
hotel.rooms | A room for 2.
hotel.rooms | Room 2.
hotel.smoking | Yes, I don't smoke.
hotel.smoking | No, but my wife does.
hotel.smoking | No idea.
hotel.smoking | No, thanks for asking, I do
hotel.smoking | Yes, 2 rooms. | smoking=True, rooms=2
hotel.smoking | No thanks. | smoking=False
hotel.smoking | No problem.
hotel.smoking | No, I do.
hotel.smoking | Yes and no.
hotel.smoking | Yes?
hotel.smoking | No, wait.
hotel.view | I hate the sea.
hotel.view | Away from the sea.
motor.day | I bought it yesterday.
motor.estimate | My excess is £250.
motor.estimate | The car is worth £9,000.
motor.estimate | Is the excess £250? | intent=handbook
motor.estimate | What if I don't know?
motor.estimate | I want to speak to a person.
motor.injuries | No. Is a courtesy car free? It was in Leeds. | injuries=False, town=Leeds, intent=handbook
motor.injuries | Does whiplash count?
motor.policy | Where is my policy number?
motor.street | What is the weather like?
motor.town | I was going to Leeds.
motor.town | I was on the way from Leeds.
motor.town | I am from Leeds.
motor.use | I was not working. | use=private
motor.use | I hate shopping.
motor.use | I was delivering shopping. | use=commercial
motor.use | I was driving.
motor.use | Why does that matter?
motor.use | I was visiting my mum. | use=private
motor.use | I had customers in the car. | use=commercial
motor.use | I was going to work.
motor.use | I was delivering a baby.
motor.use | Can I go shopping
bank.account | Send it to my savings.
bank.amount | 07700900123
bank.amount | 20 and then some
bank.amount | I need 20 from you.
bank.amount | $20 is in my savings.
bank.amount | My savings is 500.
bank.amount | Savings 1234
bank.amount | The 20.
bank.payee | $20
bank.payee | 2moro
bank.payee | Charge Tom.
bank.payee | Get me Tom.
bank.payee | Tom is going to send it.
bank.payee | Tom Twenty | payee=Tom, amount=20
bank.payee | Tom Thx | payee=Tom
bank.payee | Send it to Tom Monday.
bank.payee | Send it to Tom Urgently. | payee=Tom
flight.bags | We are 4.
flight.bags | For two of us.
flight.bags | Seat 14.
flight.bags | Flight 370.
flight.bags | On the 12.
flight.cabin | I'm on business.
flight.cabin | It's for business.
flight.cabin | The first.
flight.cabin | I'm economy.
flight.cabin | Economy budget.
flight.departure_date | To 5 April 2026. | return_date=2026-04-05
flight.departure_date | I will do it tomorrow.
flight.note | B-1001 | booking=B-1001
flight.note | $300 | budget=300
flight.note | The 2nd.
flight.return_date | I'm flying tomorrow. | departure_date=2026-06-02
flight.to_city | Rome for business. | to_city=Rome
flight.to_city | Rome, return.
flight.to_city | London Paris
gift. | I want a gift card.
gift.paid_with | I want to buy a gift card.
gift.paid_with | I'd like to purchase a gift card.
gift.paid_with | I want to pay for a gift card.
gift.paid_with | I want to pay my bank card.
gift.paid_with | Check my store credit.
gift.paid_with | It's a gift.
hotel.city | Near Paris
hotel.city | I love Paris.
hotel.city | I was in Paris.
hotel.city | I'm in Paris.
motor.use | I love holidays.
motor.use | I need a holiday.
motor.use | Happy holidays
motor.use | I am waiting for a delivery.
motor.use | My family is ill.
swap.fee | $20 for the window.
swap.passenger_seat | My window seat. | seat=window
swap.seat | Give him the window. | passenger_seat=window
swap.seat | Her window seat. | passenger_seat=window
transfer.from_account | Put it in savings
transfer.from_account | It's for my savings
transfer.amount | Put 50 in my savings
transfer.amount | Put $50 on my savings
transfer.amount | $50 for my savings
transfer.amount | Send my savings $50
transfer.amount | My checking is at $20
bank.amount | My checking is at $20
bank.amount | 1,2000
bank.amount | Send 10,0000
motor.injuries | No, actually yes
motor.injuries | No. Oh, yes
motor.injuries | No, sure
gift.wrapped | no, ok
gift.wrapped | No, yes please
coach.day | I'll choose tomorrow
coach.day | I will pick tomorrow
coach.day | Thanks, I'll try tomorrow
coach.day | I'll pay tomorrow
"""


def cases(text):
    """Each line as its turn, and what it should give. That is None if it should give nothing."""
    for line in text.strip().splitlines():
        place, message, label = [*map(str.strip, line.split("|")), ""][:3]
        yield turn(place, message), dict(each.split("=") for each in label.split(", ")) if label else None


def turn(place, message):
    name, _, asked = place.partition(".")
    slots = FORMS[name].slots
    return Turn(message, slots.get(asked), slots, {}, INTENTS.get(name, {}), "en-GB", date(2026, 6, 1))


def read(extractor, turn):
    """The values that pass validation, as text, and any intent."""
    if (found := extractor(turn)) is None:
        return None
    sheet = Sheet(next(form for form in FORMS.values() if form.slots is turn.slots), {}, Sealer(bytes, [], {}))
    sheet.take(found.slots, turn)
    return {name: str(value) for name, value in sheet.values.items()} | (
        {"intent": found.intent} if found.intent else {}
    )
