"""What the API takes in from outside the kit: files from buckets, and starts from queues and events."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from aws_cdk import Annotations, Token
from aws_cdk import aws_events as events
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stepward.limits import LAMBDA_TIMEOUTS
from stepward_infra.cdk.options import require
from stepward_infra.cdk.rights import Statement, allow

#: A bucket, or a bucket and a folder in it.
FileSource = s3.IBucket | tuple[s3.IBucket, str]

_DOTTED = re.compile(r"[\w-]+(\.[\w-]+)*")


@dataclass(frozen=True)
class Folder:
    bucket: s3.IBucket
    prefix: str

    @classmethod
    def all_of(cls, sources: Sequence[FileSource]) -> list[Self]:
        usage = 'file_sources must be a list, each a bucket or a pair such as (bucket, "invoices/")'
        require(isinstance(sources, list | tuple), usage)
        pairs = [each if isinstance(each, tuple) else (each, "") for each in sources]
        require(all(len(each) == 2 and hasattr(each[0], "bucket_arn") for each in pairs), usage)
        for _, prefix in pairs:
            require(
                isinstance(prefix, str) and re.fullmatch(r"([^/*?$]+/)*", prefix),  # IAM would read those as patterns
                f'file_sources: {prefix!r} is not a folder such as "invoices/": end it with a slash, and use no * ? $',
            )
        return [cls(*each) for each in pairs]

    @property
    def setting(self) -> str:
        return f"{self.bucket.bucket_name}/{self.prefix}"

    def reading(self) -> list[Statement]:
        """Not `grant_read`, which also lets its holder list the bucket and read old versions."""
        objects = allow("s3:GetObject", f"{self.bucket.bucket_arn}/{self.prefix}*")
        key, through_s3 = self.bucket.encryption_key, {"StringLike": {"kms:ViaService": "s3.*"}}
        return [objects, allow("kms:Decrypt", key.key_arn, condition=through_s3)] if key else [objects]


def event_key(key: str) -> str:
    """Text that is not a field of the event is a path: as a constant, it would let only one run ever start."""
    problem = 'kit.target: key must be a path in the event\'s detail, such as "invoice.id", or hold an EventField'
    require(isinstance(key, str), problem)
    if Token.is_unresolved(key):
        return key
    require(key.startswith("$.") or _DOTTED.fullmatch(key), problem)
    return events.EventField.from_path(key if key.startswith("$.") else f"$.detail.{key}")


def check_consumer(kit: Construct, queue: sqs.IQueue, key: str | None) -> None:
    require(hasattr(queue, "queue_arn"), "kit.consume takes an SQS queue; import one with sqs.Queue.from_queue_arn")
    require(
        key is None or (isinstance(key, str) and _DOTTED.fullmatch(key)),
        'kit.consume: key must be a path in a message\'s body, such as "invoice.id"',
    )
    made, timeout = queue.node.default_child, LAMBDA_TIMEOUTS["api"]
    if not isinstance(made, sqs.CfnQueue):  # an imported queue's settings are not known
        return
    where = f"kit.consume: {queue.node.path}"
    hidden = 30 if made.visibility_timeout is None else made.visibility_timeout
    if not Token.is_unresolved(hidden):
        fix = f"set its visibility_timeout to {6 * timeout} seconds or more"
        require(hidden >= timeout, f"{where} hides a message for less than the API Lambda's {timeout} seconds; {fix}")
        if hidden < 6 * timeout:
            problem = "may deliver a batch again while a throttled Lambda still retries it"
            Annotations.of(kit).add_warning_v2("stepward:visibilityTimeout", f"{where} {problem}; {fix}")
    if not getattr(queue, "dead_letter_queue", None) and made.redrive_policy is None:
        problem = "has no dead_letter_queue, so a bad message is tried until it expires, and is then lost"
        Annotations.of(kit).add_warning_v2("stepward:deadLetterQueue", f"{where} {problem}")
