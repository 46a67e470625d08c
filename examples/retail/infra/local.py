"""Puts a tiny shop on the local cloud."""

import os
from pathlib import Path

import boto3


def setup() -> None:
    os.environ["SHOP_BUCKET"] = "shop"
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="shop")
    s3.put_object(Bucket="shop", Key="shop.json", Body=Path(__file__).with_name("shop.json").read_bytes())
