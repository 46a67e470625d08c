from typing import Any

from functions.shared.records import Customer, Order
from functions.shared.shop import Shop

from stepward import ToolError, tool


@tool(effect="read")
def identify(email: str = "", first_name: str = "", last_name: str = "", zip_code: str = "") -> Customer:
    """Find the customer: by email, or else by first name, last name and zip code."""
    shop, given = Shop(), [email] if email else [first_name, last_name, zip_code]
    found = []
    for customer_id, user in shop.users.items():
        name = user["name"]
        known = [user["email"]] if email else [name["first_name"], name["last_name"], user["address"]["zip"]]
        if [each.casefold() for each in known] == [each.strip().casefold() for each in given]:
            found.append(customer_id)
    if len(found) != 1:
        raise ToolError("those details identify no customer")
    return shop.customer(found[0])


@tool(effect="read")
def get_customer(customer_id: str) -> Customer:
    """The customer's profile, with the present balance of any gift card."""
    return Shop().customer(customer_id)


@tool(effect="read")
def get_order(order_id: str) -> Order:
    """An order's status, items and payments."""
    return Shop().order(order_id)


@tool(effect="read")
def list_products() -> dict[str, str]:
    """The name of each product, by its id."""
    return {product_id: product["name"] for product_id, product in Shop().products.items()}


@tool(effect="read")
def get_product(product_id: str) -> dict[str, Any]:
    """A product's variants. Each has an item id, a price, and whether it is in stock."""
    if product := Shop().products.get(product_id):
        return product
    raise ToolError(f"there is no product {product_id}")
