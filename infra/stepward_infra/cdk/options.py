"""The construct's options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aws_cdk import Token
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_secretsmanager as secretsmanager

from stepward.api.callers import ALL_TENANTS, RIGHTS
from stepward.errors import DefinitionError
from stepward.tenants import TENANT_RULE, is_tenant

#: The most that API Gateway takes on one route.
ROUTE_SCOPES = 10


def require(holds: object, problem: str) -> None:
    if not holds:
        raise DefinitionError(problem)


def tenant_field(where: str, tenant: str | None) -> dict[str, str]:
    """For the API's settings or its event."""
    require(
        tenant is None or is_tenant(tenant) or (isinstance(tenant, str) and Token.is_unresolved(tenant)),
        f"{where}: tenant must be {TENANT_RULE}",
    )
    return {} if tenant is None else {"tenant": tenant}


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
        tenant_claim: The claim that confines a caller to one tenant. A token must then have it, or the scope
            `stepward/all_tenants`.
        claims: Claims that a run keeps of the token that started it, for rules and tools to read.

    Example:
        JwtAuth(pool.user_pool_provider_url, [client.user_pool_client_id])
    """

    issuer: str
    audience: str | Sequence[str]
    scopes: Sequence[str] = ()
    groups_claim: str = "cognito:groups"
    tenant_claim: str | None = None
    claims: Sequence[str] = ()

    def __post_init__(self) -> None:
        secure = Token.is_unresolved(self.issuer) or str(self.issuer).startswith("https://")
        require(secure, "JwtAuth: issuer must be a URL that starts with https://")
        require(self.audience and all(self.audience), "JwtAuth: give at least one audience, such as the client's id")
        require(not isinstance(self.scopes, str), "JwtAuth: scopes must be a list")
        require(isinstance(self.claims, list | tuple), "JwtAuth: claims must be a list")
        names = [*self.claims, *(() if self.tenant_claim is None else [self.tenant_claim])]
        named = all(isinstance(name, str) and name.strip() for name in names)
        require(named, 'JwtAuth: tenant_claim and each of claims must name a claim, such as "custom:org"')
        require(
            ALL_TENANTS not in self.scopes,
            f"JwtAuth: {ALL_TENANTS} widens rights and admits nobody; remove it from scopes",
        )
        spare = ROUTE_SCOPES - len(self.admitting())
        require(spare >= 0, f"JwtAuth: a route takes {ROUTE_SCOPES} scopes, the kit's among them; give {-spare} fewer")

    def settings(self) -> dict[str, object]:
        return {
            "groups_claim": self.groups_claim,
            "tenant_claim": self.tenant_claim,
            "claims": list(self.claims) or None,
        }

    def admitting(self) -> list[str]:
        """The scopes for every route but those of signals."""
        return list(dict.fromkeys([*(f"stepward/{right}" for right in RIGHTS if right != "signal"), *self.scopes]))
