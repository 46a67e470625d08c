"""Two tables stand in for the company's purchasing system and its bank."""

import os
from functools import cache
from typing import Any

import boto3


@cache
def table(name: str) -> Any:
    return boto3.Session().resource("dynamodb").Table(os.environ[f"{name.upper()}_TABLE"])
