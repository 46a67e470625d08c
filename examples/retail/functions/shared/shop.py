"""A stand-in for the shop's own systems: one JSON object in S3, of `users`, `orders` and `products` by id."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cache
from typing import Any, Self

import boto3
from functions.shared.records import Customer, Order

from stepward import ToolError

Document = dict[str, Any]


@cache
def s3() -> Any:
    return boto3.client("s3")


class Shop:
    def __init__(self) -> None:
        self._place = {"Bucket": os.environ["SHOP_BUCKET"], "Key": "shop.json"}
        stored = s3().get_object(**self._place)
        self._version, self._all = stored["ETag"], json.load(stored["Body"], parse_float=Decimal)
        self.users: dict[str, Document] = self._all["users"]
        self.orders: dict[str, Document] = self._all["orders"]
        self.products: dict[str, Document] = self._all["products"]

    @classmethod
    @contextmanager
    def changing(cls) -> Iterator[Self]:
        """Saves all of a change or none of it, and never over somebody else's."""
        shop = cls()
        yield shop
        s3().put_object(**shop._place, Body=json.dumps(shop._all, default=float), IfMatch=shop._version)

    def customer(self, customer_id: str) -> Customer:
        user = self.users[customer_id]
        methods = list(user["payment_methods"].values())
        return Customer.model_validate({**user, "customer_id": customer_id, "payment_methods": methods})

    def order(self, order_id: str) -> Order:
        order = self.orders[order_id]
        return Order.model_validate({**order, "paid_with": order["payment_history"][0]["payment_method_id"]})

    def check_funds(self, method_id: str, amount: Decimal) -> None:
        if (card := self._gift_card(method_id)) and card["balance"] < amount:
            raise ToolError(f"that gift card holds {card['balance']}, and {amount} is needed")

    def charge(self, order: Document, method_id: str, amount: Decimal) -> None:
        """A negative amount is a refund."""
        self.check_funds(method_id, amount)
        if card := self._gift_card(method_id):
            card["balance"] -= amount
        entry = {"transaction_type": "payment" if amount > 0 else "refund", "amount": abs(amount)}
        order["payment_history"].append({**entry, "payment_method_id": method_id})

    def swap(self, items: list[Document], item_ids: list[str], new_item_ids: list[str]) -> Decimal:
        """Make each of those items another variant of its product, and return how much more they cost."""
        check_items(items, item_ids)
        if len(item_ids) != len(new_item_ids):
            raise ToolError("give one new item for each old one")
        before = sum(item["price"] for item in items)
        for old, new in zip(item_ids, new_item_ids, strict=True):
            item = next(each for each in items if each["item_id"] == old)
            variant = self.products[item["product_id"]]["variants"].get(new)
            if not (variant and variant["available"]):
                raise ToolError(f"{new} is not a variant of {item['name']} that is in stock")
            item.update(item_id=new, options=variant["options"], price=variant["price"])
        return Decimal(sum(item["price"] for item in items) - before)

    def _gift_card(self, method_id: str) -> Document | None:
        methods = (user["payment_methods"].get(method_id) for user in self.users.values())
        return next((each for each in methods if each and each["source"] == "gift_card"), None)


def check_items(items: list[Document], item_ids: list[str]) -> None:
    held = [item["item_id"] for item in items]
    for each in item_ids:
        if item_ids.count(each) > held.count(each):
            raise ToolError(f"the order has {held.count(each)} of item {each}")
