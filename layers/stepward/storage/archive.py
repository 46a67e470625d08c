"""An ended run's ledger, as one S3 object."""

from collections.abc import Iterator
from contextlib import suppress

from botocore.exceptions import ClientError

from stepward import ledger
from stepward.formats import dumps
from stepward.journal.state import Run
from stepward.storage.aws import Aws, error_code
from stepward.storage.journal import Journal


def folder_of(run_id: str) -> str:
    return f"ledgers/{run_id}/"


def archive(aws: Aws, journal: Journal, run: Run) -> None:
    """The key holds the head, and is never written twice. A resumed run that ends again gets a further object."""
    records = (record for record in ledger.verified(journal.records(run.run_id)) if record["seq"] <= run.seq)
    try:
        aws.client("s3").put_object(
            Bucket=aws.settings.archive_bucket,
            Key=f"{folder_of(run.run_id)}{run.seq:06}-{run.head}.jsonl",
            Body="".join(f"{dumps(record)}\n" for record in records).encode(),
            ContentType="application/x-ndjson",
            ChecksumAlgorithm="SHA256",  # Object Lock refuses a put without one
            IfNoneMatch="*",
        )
    except ClientError as error:
        if error_code(error) != "PreconditionFailed":
            raise


def delete_archive(aws: Aws, run_id: str) -> Iterator[str]:
    """Delete every version of a run's ledgers. Gives a sentence for each that S3 keeps. No lock is ever bypassed."""
    for version in aws.versions(aws.settings.archive_bucket, folder_of(run_id)):
        try:
            aws.client("s3").delete_object(**version)
        except ClientError as error:
            if error_code(error) != "AccessDenied":
                raise
            yield f"s3://{version['Bucket']}/{version['Key']} {_why_kept(aws, version)}"


def _why_kept(aws: Aws, version: dict[str, str]) -> str:
    with suppress(ClientError, KeyError):
        until = aws.client("s3").get_object_retention(**version)["Retention"]["RetainUntilDate"].timestamp()
        if until > aws.now():
            return f"is locked until {ledger.timestamp(until)}: delete the run again after that"
    return "is kept by a legal hold or a bucket policy: lift that, and delete the run again"
