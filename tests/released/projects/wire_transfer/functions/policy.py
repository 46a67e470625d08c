from stepward import Decision, rule


@rule
def large_payments(call, run):
    if call.risk == "high" and call.args["amount"] > 10_000:
        return Decision.interrupt("large payment", group="treasury")
    return None
