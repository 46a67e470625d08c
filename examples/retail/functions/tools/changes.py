"""These know about stock and balances. Who may do what, and when, is in `functions/policy.py`."""

from collections import defaultdict
from copy import deepcopy
from decimal import Decimal
from typing import Annotated, Literal

from functions.shared.records import Address, Customer, Order
from functions.shared.shop import Shop, check_items
from pydantic import Field

from stepward import ToolError, tool

ItemIds = Annotated[list[str], Field(min_length=1)]


@tool
def cancel_order(order_id: str, reason: Literal["no longer needed", "ordered by mistake"]) -> Order:
    """Cancel a pending order, and refund what was paid."""
    with Shop.changing() as shop:
        order = shop.orders[order_id]
        paid: dict[str, Decimal] = defaultdict(Decimal)
        for each in order["payment_history"]:
            paid[each["payment_method_id"]] += each["amount"] * (1 if each["transaction_type"] == "payment" else -1)
        for method_id, amount in paid.items():
            if amount > 0:
                shop.charge(order, method_id, -amount)
        order.update(status="cancelled", cancel_reason=reason)
        return shop.order(order_id)


@tool
def change_address(order_id: str, address: Address) -> Order:
    """Send a pending order somewhere else."""
    with Shop.changing() as shop:
        shop.orders[order_id]["address"] = address.model_dump()
        return shop.order(order_id)


@tool
def change_payment(order_id: str, method_id: str) -> Order:
    """Pay for a pending order another way, and refund the first payment."""
    with Shop.changing() as shop:
        order = shop.orders[order_id]
        first, *later = order["payment_history"]
        if later or first["payment_method_id"] == method_id:
            raise ToolError("an order's payment can move once, to a different method")
        shop.charge(order, method_id, first["amount"])
        shop.charge(order, first["payment_method_id"], -first["amount"])
        return shop.order(order_id)


@tool
def change_items(order_id: str, item_ids: ItemIds, new_item_ids: ItemIds, method_id: str) -> Order:
    """Swap items of a pending order, each for a variant of the same product. The method settles the difference."""
    with Shop.changing() as shop:
        order = shop.orders[order_id]
        shop.charge(order, method_id, shop.swap(order["items"], item_ids, new_item_ids))
        order["status"] = "pending (item modified)"
        return shop.order(order_id)


@tool
def return_items(order_id: str, item_ids: ItemIds, method_id: str) -> Order:
    """Start a return from a delivered order. The method gets the refund once the items are back."""
    with Shop.changing() as shop:
        order = shop.orders[order_id]
        check_items(order["items"], item_ids)
        order.update(status="return requested", return_items=sorted(item_ids), return_payment_method_id=method_id)
        return shop.order(order_id)


@tool
def exchange_items(order_id: str, item_ids: ItemIds, new_item_ids: ItemIds, method_id: str) -> Order:
    """Start an exchange of delivered items, each for a variant of its product. The method settles the difference."""
    with Shop.changing() as shop:
        order = shop.orders[order_id]
        difference = shop.swap(deepcopy(order["items"]), item_ids, new_item_ids)
        shop.check_funds(method_id, difference)
        order.update(
            status="exchange requested",
            exchange_items=sorted(item_ids),
            exchange_new_items=sorted(new_item_ids),
            exchange_payment_method_id=method_id,
            exchange_price_difference=difference,
        )
        return shop.order(order_id)


@tool
def change_default_address(customer_id: str, address: Address) -> Customer:
    """Change the address in the customer's profile. Orders keep their own."""
    with Shop.changing() as shop:
        shop.users[customer_id]["address"] = address.model_dump()
        return shop.customer(customer_id)
