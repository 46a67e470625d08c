"""The model role's access to the models in `functions/model.py`, and to no others."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from stepward.errors import DefinitionError
from stepward.kinds import KINDS
from stepward.models import BedrockModel, OpenAIModel, ScriptedModel
from stepward.models.fallback import members
from stepward_infra.cdk.rights import Place, Statement, allow
from stepward_infra.compiler.build import Compiled

#: A geography, then "<provider>.<model>".
_PROFILE = re.compile(r"(?:[a-z]{2}|us-gov|apac|global)\.([^.]+\..+)")
_ARN = re.compile(r"arn:(?P<partition>[\w-]+):bedrock:(?P<region>[\w-]*):\d*:(?P<kind>[\w-]+)/(?P<id>.+)")
#: These pass a request on to a foundation model, in any of several Regions.
_ROUTERS = ("inference-profile", "application-inference-profile")


def require_models(compiled: Compiled) -> None:
    """Local runs may script the model, so the compiler accepts a project with no `functions/model.py`."""
    for name, manifest in compiled.manifests.items():
        for _, stage in manifest.graph.lanes:
            if KINDS[stage.kind].uses_model(stage) != "on_request" and stage.model not in compiled.models:
                raise DefinitionError(
                    f"stage {stage.name!r} of {name!r} needs a model; in functions/model.py, write "
                    f'`{stage.model} = BedrockModel("<inference profile id>")`'
                )


def model_rights(models: Iterable[object], place: Place) -> list[Statement]:
    statements: list[Statement] = []
    for model in (member for each in models for member in members(each)):
        if isinstance(model, BedrockModel):
            statements += _bedrock(model.model_id, replace(place, region=model.region or place.region))
        elif isinstance(model, OpenAIModel) and model.api_key_secret:
            statements.append(reading_secret(model.api_key_secret, place))
    return sorted({str(each): each for each in statements}.values(), key=str)


def model_warnings(models: Mapping[str, object]) -> Iterator[str]:
    """What would deploy, and then fail at its first call."""
    for name, model in ((name, member) for name, each in models.items() for member in members(each)):
        if not isinstance(model, BedrockModel | OpenAIModel | ScriptedModel):
            yield (
                f"functions/model.py: synth cannot see into the {type(model).__name__} in `{name}`, so the model role "
                "gets no Bedrock rights for it; give each BedrockModel that it wraps a variable of its own there"
            )
        elif isinstance(model, OpenAIModel) and model.api_key_env and not model.api_key_secret:
            yield (
                f"functions/model.py: `{name}` has only api_key_env, and that variable is not deployed; "
                "add api_key_secret"
            )


def _bedrock(model_id: str, place: Place) -> list[Statement]:
    if "*" in model_id or "?" in model_id or (model_id.startswith("arn:") and not _ARN.fullmatch(model_id)):
        raise DefinitionError(f"functions/model.py: {model_id!r} is not the id or the ARN of one Bedrock model")
    if parts := _ARN.fullmatch(model_id):
        arn, kind, name = model_id, parts["kind"], parts["id"]
    elif _PROFILE.fullmatch(model_id):
        arn, kind, name = place.arn("bedrock", f"inference-profile/{model_id}"), "inference-profile", model_id
    else:
        arn, kind, name = replace(place, account="").arn("bedrock", f"foundation-model/{model_id}"), "", model_id
    statements = [allow("bedrock:InvokeModel", arn, place.arn("bedrock", "project/default"))]
    if kind in _ROUTERS:
        # Only AWS knows the model behind an application profile. Either way, it is reached through the profile alone.
        behind = profile[1] if (profile := _PROFILE.fullmatch(name)) else "*"
        anywhere = Place(place.partition, "*", "").arn("bedrock", f"foundation-model/{behind}")
        through = {"StringEquals": {"bedrock:InferenceProfileArn": arn}}
        statements.append(allow("bedrock:InvokeModel", anywhere, condition=through))
    return statements


def reading_secret(name: str, place: Place) -> Statement:
    """Secrets Manager ends each ARN with six random characters, which a name or a partial ARN lacks."""
    arn = name if name.startswith("arn:") else place.arn("secretsmanager", f"secret:{name}")
    return allow("secretsmanager:GetSecretValue", *([arn] if arn == name else []), f"{arn}-??????")
