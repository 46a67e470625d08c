"""A server's API key, from Secrets Manager."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from stepward.errors import InvalidValue, ModelError, ModelUnavailable
from stepward.models.access import access
from stepward.values.jsontext import read_json


class Secret:
    """`where` begins each error. `locally` is what a run on the local cloud needs."""

    def __init__(self, name: str, where: str, locally: str = "--aws-profile, or api_key_env") -> None:
        self._name, self._where, self._locally = name, where, locally

    def fetch(self) -> str:
        key: Any = self._text()
        if key.lstrip().startswith("{"):
            with suppress(ValueError, InvalidValue):
                fields = read_json(key)
                key = next(iter(fields.values())) if len(fields) == 1 else fields.get("api_key")
        if not is_key(key):
            raise ModelError(f'{self._where} must hold only the key, or {{"api_key": "..."}}')
        return str(key.strip())

    def _text(self) -> str:
        from botocore import exceptions

        where = self._where
        try:
            return str(self._client.get_secret_value(SecretId=self._name).get("SecretString", ""))
        except exceptions.ClientError as error:
            code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status >= 500 or code == "ThrottlingException":
                raise ModelUnavailable(f"{where} is unavailable: {code}") from None
            fix = f"check that it exists, and the role's access; a local run needs {self._locally}"
            raise ModelError(f"{where} cannot be read ({code}): {fix}") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise ModelUnavailable(f"{where} is out of reach: {type(error).__name__}") from None
        except exceptions.BotoCoreError as error:
            raise ModelError(f"{where} cannot be read ({type(error).__name__}): check the AWS credentials") from None

    @cached_property
    def _client(self) -> Any:
        from botocore.config import Config

        arn = re.match(r"arn:[^:]+:secretsmanager:([^:]+):", self._name)
        config = Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 2})
        return access.get().client("secretsmanager", region_name=arn[1] if arn else None, config=config)


def is_key(text: Any) -> bool:
    """Whether it can go in a header. The error for one that cannot would quote it."""
    return isinstance(text, str) and bool(re.fullmatch(r"(?!\{)[!-~]+", text.strip()))
