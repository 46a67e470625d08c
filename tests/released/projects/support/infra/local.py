"""The project's own resources on the local cloud. `infra/app.py` makes the real ones."""

import os
from decimal import Decimal

import boto3


def setup() -> None:
    os.environ["ORDERS_TABLE"] = "orders"
    table = boto3.resource("dynamodb").create_table(
        TableName="orders",
        KeySchema=[{"AttributeName": "order_id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "order_id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    table.put_item(Item={"order_id": "A-1001", "item": "kettle", "total": Decimal("49.99"), "refunded": 0})
    table.put_item(Item={"order_id": "A-1002", "item": "sofa", "total": Decimal("1200.00"), "refunded": 0})
