"""ministack, with two condition keys that AWS supplies and it does not. This runs in ministack's own environment.

Without them its IAM would pass every `dynamodb:LeadingKeys` condition, and fail every one on an encryption context.
Its simulator is given the request's `ContextEntries`, which it would ignore, and the role without its path.
"""

import json
import re
from functools import partial
from itertools import count, takewhile
from unittest.mock import patch

from ministack.app import app
from ministack.core import iam_actions, iam_evaluator
from ministack.services import iam

__all__ = ["app"]

_its_own = iam_actions.request_tag_context


def _condition_keys(service, action, body, params):
    keys = _its_own(service, action, body, params)
    if service == "kms":
        keys |= {f"kms:EncryptionContext:{k}": v for k, v in json.loads(body).get("EncryptionContext", {}).items()}
    if service == "dynamodb":
        request = json.loads(body)
        item = request.get("Key") or request.get("Item") or {}
        # Every table whose policies have the condition calls its partition key `pk`.
        if key := item.get("pk") or request.get("ExpressionAttributeValues", {}).get(":pk"):
            keys["dynamodb:LeadingKeys"] = [key["S"]]
    return keys


def _simulate(params):
    def values(prefix, suffix=""):
        return list(takewhile(bool, (iam._p(params, f"{prefix}.member.{n}{suffix}") for n in count(1))))

    role = re.sub(r"role/.*/", "role/", iam._p(params, "PolicySourceArn"))
    context = {}
    for n, key in enumerate(values("ContextEntries", ".ContextKeyName"), 1):
        given = values(f"ContextEntries.member.{n}.ContextKeyValues")
        context[key.lower()] = (
            given if iam._p(params, f"ContextEntries.member.{n}.ContextKeyType") != "string" else given[0]
        )
    with patch.object(iam_evaluator, "EvalContext", partial(iam_evaluator.EvalContext, service_context=context)):
        return iam._simulate_principal_policy(params | {"PolicySourceArn": [role]})


iam_actions.request_tag_context = _condition_keys
iam._IAM_HANDLERS["SimulatePrincipalPolicy"] = _simulate
