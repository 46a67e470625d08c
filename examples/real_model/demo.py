"""`make demo-model`: the demo's refund, decided by a real model on this machine. It needs no account or key."""

import os
import shutil
import tempfile
from pathlib import Path

import boto3
from llama import HERE, serving

from stepward_infra.cli.local import progress
from stepward_infra.local.cloud import LocalCloud

MESSAGE = "The kettle in order A-1001 arrived broken. Please refund it."


def assemble(root: Path) -> Path:
    """The demo's own tools, rules and orders, under this folder's model and agent."""
    shutil.copytree(HERE.parents[1] / "functions", root / "functions")
    (root / "infra").mkdir()
    shutil.copy(HERE.parents[1] / "infra/local.py", root / "infra")
    return Path(shutil.copytree(HERE / "overlay", root, dirs_exist_ok=True))


def main() -> None:
    print("Starting SmolLM2-1.7B-Instruct on llama.cpp. On a small CPU, a turn takes minutes.", flush=True)
    with serving() as url, tempfile.TemporaryDirectory() as folder:
        os.environ["LLAMA_URL"] = url
        with LocalCloud(assemble(Path(folder)), timeout=1800) as cloud:
            run = cloud.start({"workflow": "support", "message": MESSAGE, "approvals": ["approve"]})
            with progress(cloud, run.run_id):
                run.play()
            orders = boto3.resource("dynamodb").Table(os.environ["ORDERS_TABLE"])
            order = orders.get_item(Key={"order_id": "A-1001"})["Item"]
            refunds = len(cloud.calls("issue_refund"))
    if (run.status, refunds, order["refunded"]) != ("completed", 1, order["total"]):
        raise SystemExit(f"expected one refund of {order['total']}; {refunds} paid {order['refunded']}: {run!r}")
    print(f"\nCompleted: issue_refund ran once, and the orders table shows {order['refunded']} refunded.")


if __name__ == "__main__":
    main()
