"""The tables, the buckets and the key. Deleting the stack keeps them all."""

from aws_cdk import Duration, RemovalPolicy
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from constructs import Construct

from stepward.storage.files import UPLOAD_DAYS, UPLOADS
from stepward.storage.tables import TABLES, TableLayout
from stepward_infra.cdk.options import require
from stepward_infra.cdk.roles import acknowledge

#: Retained, unless the deploy that creates it fails: a failed first deploy leaves nothing behind.
RETAINED = RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE

_TYPES = {"S": dynamodb.AttributeType.STRING, "N": dynamodb.AttributeType.NUMBER}


class Storage(Construct):
    def __init__(self, scope: Construct, retention_days: int | None, lock: s3.ObjectLockRetention | None) -> None:
        super().__init__(scope, "Storage")
        if retention_days is not None:
            whole = type(retention_days) is int and retention_days > 0
            require(whole, "retention_days must be a whole number, 1 or more; leave it out to keep runs for ever")
            require(
                lock is None or lock.duration.to_days() <= retention_days,
                "archive_lock outlasts retention_days, so ledgers could not be deleted in time; shorten the lock",
            )
        self.tables = {name: self._table(name, layout) for name, layout in TABLES.items()}
        self.key = kms.Key(
            self, "Key", description="Wraps each Stepward run's key", enable_key_rotation=True, removal_policy=RETAINED
        )
        self.bucket = self._bucket("Bodies")
        unused = Duration.days(UPLOAD_DAYS)
        self.bucket.add_lifecycle_rule(prefix=f"{UPLOADS}/", expiration=unused, noncurrent_version_expiration=unused)
        self.archive = self._bucket("Archive", versioned=True, lock=lock)
        if retention_days:
            self.archive.add_lifecycle_rule(
                expiration=Duration.days(retention_days), noncurrent_version_expiration=Duration.days(1)
            )

    def _table(self, name: str, layout: TableLayout) -> dynamodb.Table:
        table = dynamodb.Table(
            self,
            name.title(),
            partition_key=_attribute(layout.partition_key),
            sort_key=_attribute(*layout.sort_key) if layout.sort_key else None,
            time_to_live_attribute=layout.expires,
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            # Not our own key: every role would then need kms:Decrypt on it.
            encryption=dynamodb.TableEncryption.AWS_MANAGED,
            point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
                point_in_time_recovery_enabled=True
            ),
            removal_policy=RETAINED,
        )
        for index in layout.indexes:
            table.add_global_secondary_index(
                index_name=index, partition_key=_attribute(index), sort_key=_attribute("ordered")
            )
        return table

    def _bucket(self, name: str, *, versioned: bool = False, lock: s3.ObjectLockRetention | None = None) -> s3.Bucket:
        bucket = s3.Bucket(
            self,
            name,
            encryption=s3.BucketEncryption.S3_MANAGED,
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            enforce_ssl=True,
            versioned=versioned,
            object_lock_default_retention=lock,
            removal_policy=RETAINED,
        )
        if bucket.policy:
            bucket.policy.apply_removal_policy(RETAINED)
        reason = "Objects are named by their hash, which the ledger holds. Use CloudTrail data events to log reads."
        acknowledge(bucket, "S1", reason)
        return bucket


def _attribute(name: str, kind: str = "S") -> dynamodb.Attribute:
    return dynamodb.Attribute(name=name, type=_TYPES[kind])
