"""The example's model is scripted, so that it runs with no account and no key. The README shows how to switch."""

import json
import re
from decimal import Decimal

from stepward.models import ModelRequest, ModelResponse, ToolCall


class Clerk:
    """Gives the answers that a model should. It can read only the PDFs that `events/invoices/make.py` writes."""

    def complete(self, request: ModelRequest) -> ModelResponse:
        first, last = request.messages[0], request.messages[-1]
        if request.stage == "read":
            return ModelResponse(json.dumps(_copied(first.files[0].data.decode("latin-1"))))
        line = json.loads(first.text)
        if not last.results:
            order = re.search(r"PO-\d+", request.system)[0]
            return ModelResponse(calls=(ToolCall("find_order_line", {"order": order, "item": line["item"]}),))
        problem = "it was not ordered" if last.results[0].is_error else _difference(line, last.results[0].text)
        return ModelResponse(json.dumps({"ok": not problem, "problem": problem}))


def _copied(pdf: str) -> dict:
    heads = {name.lower(): value for name, value in re.findall(r"\((Vendor|Number|Order|Total): +(\S+)\)", pdf)}
    rows = re.findall(r"\(([A-Z]+-\d+) .* (\d+) +([\d.]+) +[\d.]+\)", pdf)
    return {**heads, "lines": [{"item": item, "quantity": int(count), "price": price} for item, count, price in rows]}


def _difference(line: dict, found: str) -> str:
    ordered = json.loads(found)
    if Decimal(line["price"]) != Decimal(ordered["price"]):
        return f"{line['item']} was ordered at {ordered['price']}, not {line['price']}"
    return f"only {ordered['quantity']} were ordered" if line["quantity"] > ordered["quantity"] else ""


model = Clerk()
