"""`examples/payables`, with an order and a short invoice of its own for each case."""

import runpy
import secrets
from decimal import Decimal

import boto3

from support.projects import REPO

PAYABLES = REPO / "examples/payables"
SAMPLES = runpy.run_path(str(PAYABLES / "events/invoices/make.py"))
BUDGET = Decimal(5000)


class Invoice:
    def __init__(self, cloud, lines=SAMPLES["ORDERED"][:2], **printed):
        unique = secrets.randbelow(10**11) + 1
        self.cloud, self.number, self.order = cloud, f"INV-{unique}", f"PO-{unique}"
        self.key = f"{printed.get('vendor', 'V-100')}/{self.number}"
        self.total = sum(int(line["quantity"]) * Decimal(line["price"]) for line in lines)
        self.message = {"invoice": self.key, "files": [{"bucket": "inbox", "key": f"{self.number}.pdf"}]}
        self.receipt = {"note": "GRN-1", "order": self.order, "value": str(self.total)}
        pdf = SAMPLES["invoice"](self.number, lines, order=self.order, **printed)
        cloud.aws.client("s3").put_object(Bucket="inbox", Key=f"{self.number}.pdf", Body=pdf)
        self._orders, self._payments = map(boto3.resource("dynamodb").Table, ("orders", "payments"))
        sample = self._orders.get_item(Key={"id": "PO-7001"})["Item"]
        ordered = {line["item"]: sample["lines"][line["item"]] for line in SAMPLES["ORDERED"][:2]}
        self._orders.put_item(
            Item={"id": self.order, "vendor": "V-100", "lines": ordered, "budget": BUDGET, "holds": {}}
        )

    def send(self):
        """Through the queue, which delivers again what fails."""
        assert any(self.cloud.enqueue("invoices", self.message) == [] for _ in range(3))
        return self.cloud.find("payables", self.key)

    def deliver(self):
        return self.cloud.client("warehouse", rights=["signal"]).signal_by_key(
            "payables", self.key, "goods_received", self.receipt
        )

    def calls(self):
        """How often the code of each tool with an effect was entered: to reserve, to release and to pay."""
        tools = ("reserve_budget", "release_budget", "pay_invoice")
        return tuple(sum(args["order"] == self.order for args in self.cloud.calls(tool)) for tool in tools)

    def holds(self):
        return self._orders.get_item(Key={"id": self.order})["Item"]["holds"]

    def books(self):
        """What is gone from the order's budget, and the payments that the bank has."""
        budget = self._orders.get_item(Key={"id": self.order})["Item"]["budget"]
        return BUDGET - budget, [
            each["amount"] for each in self._payments.scan()["Items"] if each["order"] == self.order
        ]

    @property
    def paid(self):
        return self.total, [self.total]


UNTOUCHED = (0, [])
