"""The developer's own credentials. Only the model adapters get them: tools, rules and the kit stay on moto."""

import os
import threading
from collections.abc import Iterable
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ProfileNotFound

from stepward.errors import DefinitionError, ModelError
from stepward.models import OpenAIModel
from stepward.models.access import Access
from stepward.models.fallback import members
from stepward_infra.local.moto_patches import unmocked_session


class LocalAccess(Access):
    """Make it before the emulator opens: that hides the AWS files and variables from the whole process."""

    def __init__(self, profile: str | None = None) -> None:
        self._session = None if profile is None else _signed_in(profile)
        self._hidden = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        self._lock = threading.Lock()  # a session is not thread-safe

    def hide_keys(self, models: Iterable[object]) -> None:
        """Take their keys out of the environment, which tools share. The emulator puts it back as it closes."""
        for model in (member for each in models for member in members(each)):
            if isinstance(model, OpenAIModel) and model.api_key_env and model.api_key_env in os.environ:
                self._hidden[model.api_key_env] = os.environ.pop(model.api_key_env)

    def variable(self, name: str) -> str | None:
        return super().variable(name) or self._hidden.get(name)

    def client(self, service: str, **options: Any) -> Any:
        if self._session:
            with self._lock:
                return self._session.create_client(service, **options)
        if service == "bedrock-runtime" and not options["endpoint_url"]:
            raise ModelError(
                "the local cloud has no credentials for Bedrock: pass --aws-profile NAME to `stepward run` or `dev`, "
                "or give the scenario a `model`"
            )
        return super().client(service, **options)


def _signed_in(profile: str) -> Any:
    """A session that has read all that it needs from the files and the environment."""
    session = unmocked_session(profile)
    try:
        if profile not in session.available_profiles:
            raise ProfileNotFound(profile=profile)
        region = session.get_scoped_config().get("region") or os.environ.get("AWS_REGION")
        region = region or session.get_config_variable("region")
        session.set_config_variable("region", region)
        if (credentials := session.get_credentials()) is None:
            raise NoCredentialsError
        credentials.get_frozen_credentials()
    except ProfileNotFound:
        known = ", ".join(session.available_profiles)
        problem = f"there is no such profile; {f'choose from {known}' if known else 'make one with `aws configure`'}"
    except (BotoCoreError, ClientError) as error:  # its message may quote a credential process's output
        cause = error.response["Error"].get("Code") if isinstance(error, ClientError) else type(error).__name__
        problem = f"it gives no credentials ({cause}); run `aws sso login` or `aws configure` for that profile"
    else:
        if region:
            return session
        problem = "it has no Region; add `region = ...` to the profile, or set AWS_REGION"
    raise DefinitionError(f"--aws-profile {profile}: {problem}")
