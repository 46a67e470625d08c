"""Who is calling, and with what rights. It comes from the authorizer, never from the body."""

import re
from dataclasses import dataclass

from stepward.errors import Forbidden, NotFound, Refusal
from stepward.formats import Json
from stepward.journal.state import Run
from stepward.settings import Settings

RIGHTS = ("start", "context", "approver", "operator", "delegate", "reveal", "signal")

_ROLE = re.compile(r"arn:([\w-]+):(?:sts::(\d+):assumed-role/([^/]+)/.*|iam::(\d+):role/(?:.*/)?([^/]+))")
_NAME = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,256}")


@dataclass(frozen=True)
class Caller:
    principal: str
    rights: frozenset[str] = frozenset({"start"})
    groups: tuple[str, ...] = ()
    #: The backend that acts for `principal`, if one does.
    via: str = ""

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

    def sees(self, run: Run) -> bool:
        return run.exists and (self.sees_all or run.principal == self.principal)

    def require_sight(self, run: Run) -> None:
        """Someone else's run looks like no run at all."""
        if not self.sees(run):
            raise NotFound("not_found", f"there is no run {run.run_id}")

    def require_control(self, run: Run) -> None:
        self.require_sight(run)
        if run.principal != self.principal:
            self.require("operator")


def iam_principal(arn: str) -> str:
    """A role without its path, or its session name, which the caller chooses."""
    match = _ROLE.fullmatch(arn)
    return f"arn:{match[1]}:iam::{match[2] or match[4]}:role/{match[3] or match[5]}" if match else arn


def identify(event: Json, settings: Settings) -> Caller:
    authorizer = event["requestContext"].get("authorizer") or {}
    if claims := (authorizer.get("jwt") or {}).get("claims"):
        scopes = authorizer["jwt"].get("scopes") or _words(claims.get("scope") or claims.get("scp"))
        rights = {right for right in RIGHTS if f"stepward/{right}" in scopes}
        principal, groups = claims.get("sub", ""), _words(claims.get(settings.groups_claim))
    else:
        principal = iam_principal((authorizer.get("iam") or {}).get("userArn") or "")
        granted = [grant for arn, grant in settings.principals.items() if iam_principal(arn) == principal]
        rights = {right for grant in granted for right in grant.get("rights", ())}
        groups = [group for grant in granted for group in grant.get("groups", ())]
    if not _NAME.fullmatch(principal):
        raise Refusal(401, "unauthenticated", "the authorizer named no caller")
    caller = Caller(principal, frozenset({"start", *rights}), tuple(groups))
    user = event["headers"].get("on-behalf-of")
    if user is None:
        return caller
    caller.require("delegate")
    if not _NAME.fullmatch(user.strip()):
        raise Refusal(400, "invalid_request", "On-Behalf-Of must be 1 to 256 printable characters")
    # One backend could otherwise vote under any number of names, or signal in a customer's.
    return Caller(user.strip(), caller.rights & {"start", "context"}, via=principal)


def _words(claim: object) -> list[str]:
    """API Gateway hands a list claim over as "[a b]"."""
    return [str(each) for each in claim] if isinstance(claim, list) else re.findall(r'[^\s,\[\]"]+', str(claim or ""))
