"""What a project's `infra/local.py` puts round the kit, as its `infra/app.py` does on AWS."""

import runpy
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from stepward.errors import DefinitionError, StepwardError
from stepward.formats import Json, dumps
from stepward.settings import Settings
from stepward.values.plain import plain
from stepward_infra.compiler.imports import project_modules
from stepward_infra.documents import explain
from stepward_infra.local.moto_patches import ACCOUNT, REGION


class _Consumer(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    workflow: str
    key: str | None = None
    tenant: str | None = None


class _Declared(BaseModel):
    model_config = ConfigDict(strict=True, alias_generator=str.upper)

    file_sources: list[str | tuple[str, str]] = []
    queues: dict[str, _Consumer] = {}
    claims: list[str] = []


def set_up(root: Path, settings: Settings) -> Settings:
    """Run the file's `setup`, and return `settings` with what it declares."""
    file = root / "infra" / "local.py"
    try:
        with project_modules(root):
            names = runpy.run_path(str(file)) if file.is_file() else {}
            if setup := names.get("setup"):
                setup()
    except Exception as error:
        raise DefinitionError(f"infra/local.py: {type(error).__name__}: {error}") from error
    try:
        declared = _Declared.model_validate(names)
    except ValidationError as error:
        raise DefinitionError(f"infra/local.py: {explain(error.errors()[0], list(_Consumer.model_fields))}") from None
    queues = {
        f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}": each.model_dump(exclude_none=True)
        for name, each in declared.queues.items()
    }
    folders = (each if isinstance(each, str) else "/".join(each) for each in declared.file_sources)
    return replace(
        settings,
        file_sources=[*folders, *settings.file_sources],
        queues=queues | settings.queues,
        claims=[*declared.claims, *settings.claims],
    )


def sqs_event(settings: Settings, queue: str, bodies: Sequence[Mapping[str, Any] | str]) -> Json:
    """One batch, as Lambda's event source mapping delivers it."""
    arns = {arn.rpartition(":")[2]: arn for arn in settings.queues}
    if queue not in arns:
        known = f"try {', '.join(arns)}" if arns else "name it in the QUEUES of infra/local.py"
        raise StepwardError(f"the kit consumes no queue {queue!r}: {known}")
    source = {"eventSource": "aws:sqs", "eventSourceARN": arns[queue], "awsRegion": REGION}
    unread = {"attributes": {"ApproximateReceiveCount": "1"}, "messageAttributes": {}}
    texts = (body if isinstance(body, str) else dumps(plain(body)) for body in bodies)
    return {"Records": [{"messageId": str(uuid.uuid4()), "body": text, **source, **unread} for text in texts]}
