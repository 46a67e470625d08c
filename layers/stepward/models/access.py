"""Where the adapters get credentials. The local cloud gives them their own, which no tool or rule shares."""

import os
from contextvars import ContextVar
from typing import Any


class Access:
    """The Lambda's role and environment."""

    def client(self, service: str, **options: Any) -> Any:
        from botocore.session import get_session

        return get_session().create_client(service, **options)

    def variable(self, name: str) -> str | None:
        return os.environ.get(name)


access: ContextVar[Access] = ContextVar("access", default=Access())  # noqa: B039 (it has no state)
