"""The construct's options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aws_cdk import Token
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_secretsmanager as secretsmanager

from stepward.api.callers import RIGHTS
from stepward.errors import DefinitionError

#: The most that API Gateway takes on one route.
ROUTE_SCOPES = 10


def require(holds: object, problem: str) -> None:
    if not holds:
        raise DefinitionError(problem)


def misnamed(variable: str) -> str | None:
    """Why Lambda would refuse this name for a variable, if it would."""
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]+", variable):
        return None
    return f"rename the variable {variable!r}: Lambda takes a letter, then one or more letters, digits or underscores"


@dataclass(frozen=True, kw_only=True)
class ToolProps:
    """How one tool's Lambda is set up. Its timeout comes from `@tool`.

    Example:
        ToolProps(secrets=[key], environment={"PAYMENTS_KEY": key.secret_arn}, memory_mb=256)
    """

    environment: Mapping[str, str] = field(default_factory=dict)
    memory_mb: int = 512
    #: The tool may read these. Tell it their names in `environment`.
    secrets: Sequence[secretsmanager.ISecret] = ()
    #: It needs a way to DynamoDB, S3 and KMS: a NAT gateway, or endpoints.
    vpc: ec2.IVpc | None = None
    vpc_subnets: ec2.SubnetSelection | None = None
    security_groups: Sequence[ec2.ISecurityGroup] = ()
    #: For a tool that runs untrusted code: no route out, and no permission but to its own grants.
    sandbox: bool = False

    def __post_init__(self) -> None:
        in_range = type(self.memory_mb) is int and 128 <= self.memory_mb <= 10_240
        require(in_range, "ToolProps: memory_mb must be a whole number from 128 to 10240")
        for name, value in self.environment.items():
            require(not misnamed(name), f"ToolProps: {misnamed(name)}")
            require(not name.startswith("STEPWARD_"), f"ToolProps: STEPWARD_ variables are the kit's; rename {name}")
            require(isinstance(value, str), f"ToolProps: the variable {name} must be a string")
        require(isinstance(self.secrets, list | tuple), "ToolProps: secrets must be a list")
        placed = self.vpc_subnets or self.security_groups
        require(self.vpc or not placed, "ToolProps: vpc_subnets and security_groups need vpc")
        require(
            not (self.sandbox and (self.secrets or self.vpc)),
            "ToolProps: a sandboxed tool gets no secrets and no vpc; move the work that needs them to another tool",
        )


@dataclass(frozen=True)
class JwtAuth:
    """Admit callers by an access token. It must carry a scope `stepward/<right>`, or one of `scopes`.

    An ID token has no scopes, so it never passes.

    Args:
        audience: The `aud` or `client_id` values to accept.
        scopes: Further scopes that admit a caller, with only the right `start`. Four at most.
        groups_claim: The claim that lists an approver's groups.

    Example:
        JwtAuth(pool.user_pool_provider_url, [client.user_pool_client_id])
    """

    issuer: str
    audience: str | Sequence[str]
    scopes: Sequence[str] = ()
    groups_claim: str = "cognito:groups"

    def __post_init__(self) -> None:
        secure = Token.is_unresolved(self.issuer) or str(self.issuer).startswith("https://")
        require(secure, "JwtAuth: issuer must be a URL that starts with https://")
        require(self.audience and all(self.audience), "JwtAuth: give at least one audience, such as the client's id")
        require(not isinstance(self.scopes, str), "JwtAuth: scopes must be a list")
        spare = ROUTE_SCOPES - len(self.admitting())
        require(spare >= 0, f"JwtAuth: a route takes {ROUTE_SCOPES} scopes, the kit's among them; give {-spare} fewer")

    def admitting(self) -> list[str]:
        """The scopes for every route but those of signals."""
        return list(dict.fromkeys([*(f"stepward/{right}" for right in RIGHTS if right != "signal"), *self.scopes]))
