"""An ended run's ledger, as one S3 object."""

from botocore.exceptions import ClientError

from stepward import ledger
from stepward.formats import dumps
from stepward.journal.state import Run
from stepward.storage.aws import Aws, error_code
from stepward.storage.journal import Journal


def archive(aws: Aws, journal: Journal, run: Run) -> None:
    """The key holds the head, and is never written twice. A resumed run that ends again gets a further object."""
    records = (record for record in ledger.verified(journal.records(run.run_id)) if record["seq"] <= run.seq)
    try:
        aws.client("s3").put_object(
            Bucket=aws.settings.archive_bucket,
            Key=f"ledgers/{run.run_id}/{run.seq:06}-{run.head}.jsonl",
            Body="".join(f"{dumps(record)}\n" for record in records).encode(),
            ContentType="application/x-ndjson",
            ChecksumAlgorithm="SHA256",  # Object Lock refuses a put without one
            IfNoneMatch="*",
        )
    except ClientError as error:
        if error_code(error) != "PreconditionFailed":
            raise
