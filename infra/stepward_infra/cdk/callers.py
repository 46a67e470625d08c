"""IAM callers: the ARN by which the API knows each, and the policy that lets it in."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, cast

from aws_cdk import Annotations, Stack, Token
from aws_cdk import aws_iam as iam
from constructs import Construct

from stepward_infra.cdk.options import require
from stepward_infra.cdk.rights import allow
from stepward_infra.cdk.roles import permit


class Caller:
    """A role or a user, as seen from the kit's stack.

    One that another stack defines holds its policy there, and is named without a reference. That stack usually needs
    the API's address, so a reference to it would be a cycle.
    """

    def __init__(self, kit: Construct, principal: iam.IGrantable) -> None:
        self._kit, self._stack = kit, Stack.of(kit)
        self._identity = cast(Any, getattr(principal, "role", None) or principal)
        self._arn: str = getattr(self._identity, "role_arn", None) or getattr(self._identity, "user_arn", "")
        require(
            self._arn, "kit.grant takes an IAM role or user, since callers are known by one; import it by name or ARN"
        )
        self._path = self._identity.node.path
        self._resource = self._identity.node.default_child  # an imported one has none
        self._home = Stack.of(self._resource or kit)
        self._in_other_stack = not (_within(self._home, self._stack) or _within(self._stack, self._home))
        written = re.search(r":iam::(\d{12}):", self._arn)
        account, ours = written[1] if written else self._home.account, self._stack.account
        require(
            account == ours or Token.is_unresolved(account) or Token.is_unresolved(ours),
            f"kit.grant: {self._path} is in the account {account}, and an HTTP API admits only those of its own; "
            f"grant a role in {ours} that it may assume, or use JwtAuth",
        )

    def arn(self) -> str:
        if not self._in_other_stack:
            return self._arn
        kind = "role" if isinstance(self._resource, iam.CfnRole) else "user"
        name = getattr(self._resource, f"{kind}_name") or ""
        fixed = name.replace(self._home.region, "").replace(self._home.account, "")
        require(
            name and not Token.is_unresolved(fixed),
            f"kit.grant: {self._path} is in another stack, and its name is not known at synth. Give it one, as in "
            f'iam.{kind.title()}(..., {kind}_name="backend"); a Lambda takes such a role as role=. Or, if that stack '
            f"uses nothing of the kit's, grant iam.{kind.title()}.from_{kind}_name(kit_stack, ID, {kind}.{kind}_name)",
        )
        return f"arn:{self._stack.partition}:iam::{self._stack.account}:{kind}{self._resource.path or '/'}{name}"

    def admit(self, deployment: str, routes: Sequence[str], purpose: str = "") -> None:
        """Allow it `execute-api:Invoke` on these routes, or warn that its owner has to. Each purpose has a policy."""
        # CloudFormation deletes an inline policy by name, so two logical ids must never share one.
        key = hashlib.sha256(f"{self._kit.node.path} {self._path}{purpose}".encode()).hexdigest()[:8]
        scope = self._home if self._in_other_stack else self._kit
        if scope.node.try_find_child(f"Caller{key}") or "AWSReservedSSO_" in self._arn:  # IAM refuses to change those
            return
        policy = iam.Policy(scope, f"Caller{key}", policy_name=f"{deployment}-{self._stack.region}-{key}")
        self._identity.attach_inline_policy(policy)
        made = policy.node.default_child
        assert isinstance(made, iam.CfnPolicy)
        if any(Stack.of(scope).resolve(holders) for holders in (made.roles, made.users)):
            permit(policy, [allow("execute-api:Invoke", *routes)])
        else:
            Annotations.of(self._kit).add_warning_v2(
                "stepward:immutableCaller",
                f"kit.grant: {self._path} is immutable, so it has its rights but no policy to call the API; "
                "allow it execute-api:Invoke where it is defined, or import it without mutable=False",
            )


def _within(stack: Stack | None, outer: Stack) -> bool:
    """A stack and those nested in it may refer to each other."""
    return stack is not None and (stack is outer or _within(stack.nested_stack_parent, outer))
