"""`stepward doctor`: checks a deployed stack for what no emulator can show.

stack.py        what is deployed, as the checks see it
rights.py       each role, by IAM's own simulator
services.py     the models, the quotas and the sweeper
rehearsal.py    a harmless run, from its start through an approval to a verified ledger
"""

from collections.abc import Callable, Iterable, Iterator

from botocore.exceptions import BotoCoreError, ClientError

from stepward.errors import StepwardError
from stepward_infra.doctor import rehearsal, rights, services
from stepward_infra.doctor.stack import Deployed, Finding

CHECKS: dict[str, Callable[[Deployed], Iterable[Finding]]] = {
    "rights": rights.check,
    "models": services.models,
    "quotas": services.quotas,
    "sweeper": services.sweeper,
    "run": rehearsal.check,
}


def examine(deployed: Deployed, check: str) -> Iterator[Finding]:
    """A check that cannot be finished is no pass, and keeps no other from being made."""
    try:
        yield from CHECKS[check](deployed)
    except (BotoCoreError, ClientError, StepwardError) as error:
        denied = isinstance(error, ClientError) and error.response["ResponseMetadata"]["HTTPStatusCode"] == 403
        fix = "use credentials that may do this" if denied or "AccessDenied" in str(error) else "try again"
        yield Finding("unchecked", str(error), fix)
