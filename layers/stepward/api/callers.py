"""Who is calling, and with what rights. It comes from the authorizer, never from the body."""

import re
from dataclasses import dataclass, field, replace

from stepward.api.claims import Claims, words
from stepward.errors import Forbidden, NotFound, Refusal
from stepward.formats import Json
from stepward.journal.state import Run
from stepward.settings import Settings
from stepward.tenants import TENANT_RULE, from_header, is_tenant

RIGHTS = ("start", "context", "approver", "operator", "delegate", "reveal", "signal")
#: The scope of a token that is confined to no tenant, where others are.
ALL_TENANTS = "stepward/all_tenants"

_ROLE = re.compile(r"arn:([\w-]+):(?:sts::(\d+):assumed-role/([^/]+)/.*|iam::(\d+):role/(?:.*/)?([^/]+))")
_NAME = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,256}")


@dataclass(frozen=True)
class Caller:
    principal: str
    rights: frozenset[str] = frozenset({"start"})
    groups: tuple[str, ...] = ()
    #: The backend that acts for `principal`, if one does.
    via: str = ""
    #: The tenant that it is confined to, if it is.
    tenant: str = ""
    #: Those of its token that the deployment names.
    claims: Json = field(default_factory=dict)

    @property
    def identity(self) -> str:
        """Two tenants may each have a principal of one name. No name holds this separator."""
        return f"{self.tenant}\x1f{self.principal}" if self.tenant else self.principal

    @property
    def actor(self) -> str:
        return f"{self.principal} via {self.via}" if self.via else self.principal

    @property
    def sees_all(self) -> bool:
        return not self.rights.isdisjoint({"approver", "operator"})

    def require(self, right: str) -> None:
        if right not in self.rights:
            delegated = ", which does not apply On-Behalf-Of someone else" if self.via else ""
            raise Forbidden("forbidden", f"this needs the right {right!r}{delegated}")

    def reaches(self, tenant: str) -> bool:
        """Whether its rights apply to what is this tenant's."""
        return self.tenant in ("", tenant)

    def owns(self, run: Run) -> bool:
        return (run.tenant, run.principal) == (self.tenant, self.principal)

    def sees(self, run: Run) -> bool:
        return run.exists and self.reaches(run.tenant) and (self.sees_all or self.owns(run))

    def require_sight(self, run: Run) -> None:
        """Someone else's run looks like no run at all."""
        if not self.sees(run):
            raise NotFound("not_found", f"there is no run {run.run_id}")

    def require_control(self, run: Run) -> None:
        self.require_sight(run)
        if not self.owns(run):
            self.require("operator")


def iam_principal(arn: str) -> str:
    """A role without its path, or its session name, which the caller chooses."""
    match = _ROLE.fullmatch(arn)
    return f"arn:{match[1]}:iam::{match[2] or match[4]}:role/{match[3] or match[5]}" if match else arn


def identify(event: Json, settings: Settings) -> Caller:
    authorizer, headers = event["requestContext"].get("authorizer") or {}, event["headers"]
    if (jwt := authorizer.get("jwt") or {}).get("claims"):
        caller = _by_token(Claims(jwt["claims"], headers.get("authorization")), jwt.get("scopes"), settings)
    else:
        caller = _by_signature((authorizer.get("iam") or {}).get("userArn") or "", settings)
    if (tenant := headers.get("stepward-tenant")) is not None:
        caller = _within(caller, from_header(tenant))
    return caller if (user := headers.get("on-behalf-of")) is None else _on_behalf_of(caller, user.strip())


def _by_token(claims: Claims, scopes: list[str] | None, settings: Settings) -> Caller:
    principal, scopes = _named(str(claims.get("sub") or "")), scopes or words(claims.get("scope") or claims.get("scp"))
    rights = {right for right in RIGHTS if f"stepward/{right}" in scopes}
    return Caller(
        principal,
        frozenset({"start", *rights}),
        tuple(claims.names(settings.groups_claim)),
        tenant=_tenant(claims, settings.tenant_claim) if settings.tenant_claim and ALL_TENANTS not in scopes else "",
        claims={name: value for name in settings.claims if (value := claims.get(name)) is not None},
    )


def _tenant(claims: Claims, claim: str) -> str:
    tenant = str(value) if type(value := claims.get(claim)) is int else value
    if not is_tenant(tenant) or tenant.startswith(("[", "map[")):  # a list or an object, as the authorizer writes one
        raise Forbidden("no_tenant", f"the token's claim {claim!r} must name one tenant, in {TENANT_RULE}")
    return tenant


def _by_signature(arn: str, settings: Settings) -> Caller:
    principal = _named(iam_principal(arn))
    granted = [grant for each, grant in settings.principals.items() if iam_principal(each) == principal]
    tenants = {grant["tenant"] for grant in granted if "tenant" in grant}
    if len(tenants) > 1:  # one role, under ARNs that synth could not tell were the same
        raise Forbidden("no_tenant", "kit.grant has given this caller several tenants, and it can have one")
    rights = {right for grant in granted for right in grant.get("rights", ())}
    groups = tuple(group for grant in granted for group in grant.get("groups", ()))
    return Caller(principal, frozenset({"start", *rights}), groups, tenant="".join(tenants))


def _named(principal: str) -> str:
    if not _NAME.fullmatch(principal):
        raise Refusal(401, "unauthenticated", "the authorizer named no caller")
    return principal


def _within(caller: Caller, tenant: str) -> Caller:
    """A caller that no tenant confines may confine one request."""
    if not is_tenant(tenant):
        raise Refusal(400, "invalid_request", f"Stepward-Tenant must be {TENANT_RULE}, as percent-encoded UTF-8")
    if not caller.reaches(tenant):
        raise Forbidden("forbidden", "Stepward-Tenant names a tenant that is not yours")
    if caller.tenant or caller.rights & {"delegate", "operator"}:
        return replace(caller, tenant=tenant)
    if rights := caller.rights & {"approver", "signal"}:  # these reach every tenant's runs, but start none there
        return replace(caller, tenant=tenant, rights=rights)
    raise Forbidden("forbidden", "Stepward-Tenant needs the right 'delegate', 'operator', 'approver' or 'signal'")


def _on_behalf_of(backend: Caller, user: str) -> Caller:
    backend.require("delegate")
    if not _NAME.fullmatch(user):
        raise Refusal(400, "invalid_request", "On-Behalf-Of must be 1 to 256 printable characters")
    # One backend could otherwise vote under any number of names, or signal in a customer's. Its claims are its own.
    return Caller(user, backend.rights & {"start", "context"}, via=backend.principal, tenant=backend.tenant)
