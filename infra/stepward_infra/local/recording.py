"""`--record`: all that a local run stored, sent and logged, as files."""

import base64
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stepward.formats import Json
from stepward.storage.aws import decode
from stepward.storage.tables import TABLES
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.run import LocalRun


def record(cloud: LocalCloud, run: LocalRun, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _write_lines(folder / "ledger.jsonl", run.ledger)
    _write_lines(folder / "model_requests.jsonl", map(asdict, run.model_requests))
    _write_lines(folder / "logs.jsonl", cloud.logs)
    _write_lines(folder / "items.jsonl", stored_items(cloud))
    (folder / "history.json").write_text(json.dumps(run.history, indent=1, default=str), encoding="utf-8")


def stored_items(cloud: LocalCloud) -> Iterator[Json]:
    """All that the kit's tables and buckets hold. Snapshots are decompressed, so that nothing hides from a search."""
    settings, s3 = cloud.aws.settings, cloud.aws.client("s3")
    for table in TABLES:
        pages = (
            cloud.aws.client("dynamodb").get_paginator("scan").paginate(TableName=getattr(settings, f"{table}_table"))
        )
        for item in pages.search("Items"):
            yield {"table": table, **{name: _readable(value) for name, value in decode(item).items()}}
    for bucket in (settings.bucket, settings.archive_bucket):
        for key in filter(None, s3.get_paginator("list_objects_v2").paginate(Bucket=bucket).search("Contents[].Key")):
            body = s3.get_object(Bucket=bucket, Key=key)["Body"].read()
            yield {"bucket": bucket, "key": key, "body": _readable(body)}


def _readable(value: Any) -> Any:
    if not isinstance(value, bytes):
        return value
    with suppress(zlib.error):
        value = zlib.decompress(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return base64.b64encode(value).decode()


def _write_lines(file: Path, items: Iterable[object]) -> None:
    file.write_text("".join(json.dumps(item, default=str) + "\n" for item in items), encoding="utf-8")
