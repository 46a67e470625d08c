"""The project's own resources on the local cloud. `infra/app.py` makes the real ones."""

import csv
import os
from decimal import Decimal
from pathlib import Path

import boto3

HERE = Path(__file__).parent
FILE_SOURCES = ["inbox"]
QUEUES = {"invoices": {"workflow": "payables", "key": "invoice"}}


def setup() -> None:
    dynamodb, s3 = boto3.resource("dynamodb"), boto3.client("s3")
    for name in ("orders", "payments"):
        os.environ[f"{name.upper()}_TABLE"] = name
        dynamodb.create_table(
            TableName=name,
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
    rows = csv.DictReader((HERE / "order.csv").read_text().splitlines())
    lines = {row["item"]: {"quantity": int(row["quantity"]), "price": Decimal(row["price"])} for row in rows}
    budget = sum(line["quantity"] * line["price"] for line in lines.values())
    order = {"id": "PO-7001", "vendor": "V-100", "lines": lines, "budget": budget, "holds": {}}
    dynamodb.Table("orders").put_item(Item=order)
    s3.create_bucket(Bucket="inbox")
    for file in (HERE.parent / "events/invoices").glob("*.pdf"):
        s3.put_object(Bucket="inbox", Key=file.name, Body=file.read_bytes())
