"""What a Lambda is told about its deployment: each field comes from the variable STEPWARD_<FIELD>."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self


@dataclass(frozen=True)
class Settings:
    """A function is given only the fields that it uses. Fields that are not strings are JSON."""

    #: The `service` of logs and metrics: one for each deployment.
    service: str = "stepward"
    journal_table: str = ""
    grants_table: str = ""
    index_table: str = ""
    vault_table: str = ""
    bucket: str = ""
    archive_bucket: str = ""
    #: The KMS key that wraps each run's key.
    key_id: str = ""
    #: A folder with <workflow>.json for each deployed workflow.
    manifests: str = "manifests"
    #: "module:function", for a tool's Lambda.
    tool: str = ""
    #: Workflow name -> state machine ARN.
    machines: dict[str, str] = field(default_factory=dict)
    stage_function: str = ""
    hooks_function: str = ""
    api_url: str = ""
    topic_arn: str = ""
    callbacks: bool = True
    self_approval: bool = False
    #: IAM user or role ARN -> {"rights": [...], "groups": [...], "tenant": ...}.
    principals: dict[str, Any] = field(default_factory=dict)
    groups_claim: str = "cognito:groups"
    #: The claim that confines a token to a tenant, and those that rules and tools may read.
    tenant_claim: str = ""
    claims: list[str] = field(default_factory=list)
    #: Days after which an ended run is deleted. Zero keeps it for ever.
    retention_days: int = 0
    #: Whether operators may delete runs.
    deletion: bool = False
    #: Where files may be taken from, each as "bucket/" or "bucket/folder/".
    file_sources: list[str] = field(default_factory=list)
    #: Queue ARN -> {"workflow": its name, "key": a dotted path in a message's body, or null, "tenant": optional}.
    queues: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        found = ((each, environment.get(f"STEPWARD_{each.name.upper()}")) for each in fields(cls))
        values: dict[str, Any] = {
            each.name: text if each.type is str else json.loads(text) for each, text in found if text
        }
        return cls(**values)
