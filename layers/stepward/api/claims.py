"""The claims of a JWT that API Gateway has verified.

The authorizer hands each over as text, and a list as "[a b]", from which nobody can tell one name from two. So a value
is read from the token itself, where that agrees with the authorizer's text. Nothing is believed on the token's word.
"""

import base64
import json
import re
from contextlib import suppress
from typing import Any

from stepward.formats import Json

_BEARER = re.compile(r"(?i:bearer +)?[\w=-]+\.([\w-]+)=*\.[\w=-]+", re.ASCII)


class Claims:
    def __init__(self, verified: Json, authorization: str | None) -> None:
        self._verified, self._has_token = verified, authorization is not None
        payload = _payload(authorization or "")
        self._exact = {name: value for name, value in payload.items() if _flattened(value) == verified.get(name)}

    def get(self, name: str) -> Any:
        return self._exact.get(name, self._verified.get(name))

    def names(self, name: str) -> list[str]:
        """A list's items, or text that is parted by commas. A name may hold spaces."""
        value = self.get(name) or []
        if isinstance(value, str) and value.startswith('["'):  # some issuers can put only text in a claim
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        if isinstance(value, list):
            return [str(each) for each in value]
        if name not in self._exact and re.fullmatch(r"\[.* .*\]", str(value)):
            # Whoever invokes the Lambda with no token may claim any name anyway.
            return [] if self._has_token else words(value)
        return [each.strip() for each in str(value).removeprefix("[").removesuffix("]").split(",") if each.strip()]


def words(claim: object) -> list[str]:
    """Of a claim whose items hold no spaces, such as scopes."""
    return [str(each) for each in claim] if isinstance(claim, list) else re.findall(r'[^\s,\[\]"]+', str(claim or ""))


def _payload(authorization: str) -> Json:
    with suppress(ValueError, RecursionError):
        if token := _BEARER.fullmatch(authorization.strip()):
            payload = json.loads(base64.urlsafe_b64decode(f"{token[1]}=="))
            return payload if isinstance(payload, dict) else {}
    return {}


def _flattened(value: Any) -> str:
    """As API Gateway writes it."""
    if isinstance(value, list):
        return f"[{' '.join(map(_flattened, value))}]"
    return value if isinstance(value, str) else json.dumps(value)
