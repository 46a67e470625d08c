"""The model role's access, for each form of model id."""

import pytest

from stepward import DefinitionError
from stepward.models import BedrockModel, FallbackModel, OpenAIModel
from stepward_infra.cdk.models import model_rights, model_warnings
from stepward_infra.cdk.rights import Place

HERE = "arn:aws:bedrock:eu-west-2:1:"
APPLICATION = f"{HERE}application-inference-profile/abc123"


def reach(model):
    """Resource -> the profile that it must be reached through."""
    found = model_rights([model], Place("aws", "eu-west-2", "1"))
    through = [each.get("Condition", {}).get("StringEquals", {}).get("bedrock:InferenceProfileArn") for each in found]
    return {arn: profile for each, profile in zip(found, through, strict=True) for arn in each["Resource"]}


@pytest.mark.parametrize("geography", ["us", "eu", "jp", "au", "apac", "us-gov", "global"])
@pytest.mark.parametrize("prefix", ["", f"{HERE}inference-profile/"])
def test_a_profile_and_the_model_behind_it(geography, prefix):
    profile = f"{HERE}inference-profile/{geography}.acme.big-v1:0"
    assert reach(BedrockModel(f"{prefix}{geography}.acme.big-v1:0")) == {
        profile: None,
        f"{HERE}project/default": None,
        "arn:aws:bedrock:*::foundation-model/acme.big-v1:0": profile,
    }


def test_an_application_profile_reaches_models_only_through_itself():
    expected = {APPLICATION: None, f"{HERE}project/default": None, "arn:aws:bedrock:*::foundation-model/*": APPLICATION}
    assert reach(BedrockModel(APPLICATION)) == expected


@pytest.mark.parametrize("model_id", ["acme.big-v1:0", "acme.v3.2", "zai.glm-4.7"])
def test_a_foundation_model_in_its_own_region(model_id):
    assert reach(BedrockModel(model_id, region="us-west-2")).keys() == {
        f"arn:aws:bedrock:us-west-2::foundation-model/{model_id}",
        "arn:aws:bedrock:us-west-2:1:project/default",
    }


@pytest.mark.parametrize("model_id", ["*", "us.acme.*", "arn:aws:s3:::bucket"])
def test_an_id_that_is_not_one_model_is_refused(model_id):
    with pytest.raises(DefinitionError, match="one Bedrock model"):
        reach(BedrockModel(model_id))


def test_each_model_of_a_fallback_is_granted():
    first, second, third = BedrockModel("us.acme.big"), BedrockModel("acme.small"), BedrockModel(APPLICATION)
    assert reach(FallbackModel(first, FallbackModel(second, third))) == reach(first) | reach(second) | reach(third)


def test_what_would_fail_only_once_deployed_is_warned_of():
    class Logged:
        def complete(self, request): ...

    def keyed(**sources):
        return OpenAIModel("m", base_url="https://models.example/v1", api_key_env="KEY", **sources)

    models = {"model": FallbackModel(BedrockModel("m"), Logged()), "laptop": keyed(), "fine": keyed(api_key_secret="k")}
    wrapper, key = model_warnings(models)
    assert "Logged in `model`" in wrapper and "no Bedrock rights" in wrapper
    assert "`laptop`" in key and "api_key_secret" in key


def test_an_openai_model_may_read_its_key_and_no_other():
    def keys(secret):
        return set(reach(OpenAIModel("m", base_url="https://models.example/v1", api_key_secret=secret)))

    arn = "arn:aws:secretsmanager:eu-west-2:1:secret:llm"
    assert (keys(None), keys("llm"), keys(arn)) == (set(), {f"{arn}-??????"}, {arn, f"{arn}-??????"})
