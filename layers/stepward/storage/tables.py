"""The keys of the four tables. The construct and the local cloud both create them from this."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TableLayout:
    partition_key: str
    #: The sort key's name and DynamoDB type.
    sort_key: tuple[str, str] | None = None
    #: Global indexes: each is named after its string partition key, sorts by the string `ordered`, and projects all.
    indexes: tuple[str, ...] = ()
    #: The attribute that DynamoDB expires items by.
    expires: str | None = None


TABLES = {
    "journal": TableLayout("run_id", ("seq", "N")),
    "grants": TableLayout("pk", ("call_id", "S"), expires="expires"),
    "index": TableLayout("pk", indexes=("listed", "principal", "attention"), expires="expires"),
    "vault": TableLayout("pk", ("sk", "S")),
}
