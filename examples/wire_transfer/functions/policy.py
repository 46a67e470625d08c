from datetime import timedelta

from stepward import After, Decision, Limit, rule

RAILS = ["send_ach", "send_sepa", "send_swift"]
DAY = timedelta(days=1)

# The payee who is paid is the one who was screened, whatever an operator edits meanwhile.
screened = After("screen_payee", tools=RAILS, same=["payee"], returned=True)
stepped_up = After("check_code", tools=RAILS, returned=True, within=timedelta(minutes=10), uses=1)

dollars = Limit(1_000_000, of={"send_ach": "amount"}, per="principal", within=DAY)
euros = Limit(1_000_000, of={"send_sepa": "amount"}, per="principal", within=DAY)
yen = Limit(150_000_000, of={"send_swift": "amount"}, per="principal", within=DAY)


@rule
def large_payments(call, run):
    if call.risk == "high" and call.args["amount"] > 10_000:
        return Decision.interrupt("large payment", group="treasury")
    return None
