"""Amazon Bedrock, through the Converse API."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from stepward.errors import ModelError, ModelUnavailable
from stepward.formats import Json, dumps
from stepward.models import converse, habits, settings
from stepward.models.access import access
from stepward.models.deadline import too_slow, within
from stepward.models.protocol import ModelRequest, ModelResponse, Usage
from stepward.models.transcript import Transcript, encodable

_RETRIED = {
    "ServiceUnavailableException",
    "InternalServerException",
    "ModelNotReadyException",
    "ModelTimeoutException",
}
_FIXES = {
    "AccessDeniedException": (
        "give this account access to the model, and the role bedrock:InvokeModel on the inference profile, "
        "on the model in each Region that the profile uses, and on the project"
    ),
    "ResourceNotFoundException": "check the id, the Region, and that the model is not retired",
    "UnrecognizedClientException": "check the AWS credentials, or the profile in --aws-profile",
    "ExpiredTokenException": "renew the AWS credentials, as with `aws sso login`",
}
_FINAL_STOPS = {
    "guardrail_intervened": "a guardrail stopped the reply",
    "content_filtered": "a content filter stopped the reply",
    "model_context_window_exceeded": "the conversation is too long for it; set max_history on the agent",
}


class BedrockModel:
    """A model on Bedrock. The CDK construct grants the model Lambda access to `model_id`.

    Args:
        model_id: A model id, an inference profile id, or the ARN of either.
        max_tokens: The longest reply. Bedrock reserves this many against the account's quota.
        region: By default the Lambda's own.
        cache: Prompt caching, for models that have it: True, or how long to keep it, "5m" or "1h".
        structured_output: Have Bedrock enforce an agent's `output=`, for models that can.
        citations: Turn citations on for PDFs. Without them Claude is given only a PDF's text, and cannot read a scan.
        additional_fields: The model's own settings, such as `{"thinking": {...}}`.
        timeout: Seconds to wait for the whole reply.
    """

    def __init__(
        self,
        model_id: str,
        *,
        max_tokens: int = 4096,
        temperature: float | None = None,
        region: str | None = None,
        endpoint_url: str | None = None,
        cache: bool | Literal["5m", "1h"] = False,
        structured_output: bool = False,
        citations: bool = False,
        additional_fields: Mapping[str, Any] | None = None,
        timeout: float = settings.READ_TIMEOUT,
    ) -> None:
        name = "BedrockModel"
        settings.require(isinstance(model_id, str) and model_id.strip(), name, "give a model or inference profile id")
        settings.require(isinstance(region, str | None), name, 'region must be a name, such as "eu-west-2"')
        settings.require(cache in (False, True, "5m", "1h"), name, 'cache must be True, False, "5m" or "1h"')
        settings.check_options(name, max_tokens, temperature, 1, timeout, additional_fields)
        if endpoint_url is not None:
            settings.check_url(name, "endpoint_url", endpoint_url)
        self.model_id = model_id
        self.max_tokens = max_tokens
        self.temperature = temperature
        self.region = region
        self.endpoint_url = endpoint_url
        self.cache = cache
        self.structured_output = structured_output
        self.citations = citations
        self.additional_fields = dict(additional_fields or {})
        self.timeout = timeout

    def complete(self, request: ModelRequest) -> ModelResponse:
        transcript = Transcript.of(request, self.model_id)
        parameters = self._parameters(request, transcript)
        reply = within(self.timeout, self, lambda: self._send(parameters))
        if "Error" in reply:
            if malformed := habits.garbled(reply["Error"].get("Message", ""), request):
                return malformed
            raise self._refused(reply, request)
        reason = reply.get("stopReason")
        text, calls, reasoning = converse.read(reply.get("output", {}).get("message", {}).get("content", []))
        usage = _usage(reply.get("usage", {}))
        if reason in (("tool_use", "end_turn") if calls else ("end_turn", "stop_sequence")):
            return ModelResponse(text, calls, "end", usage, transcript.extra(calls, reasoning))
        if reason == "max_tokens":
            return ModelResponse(text, (), "cut", usage)
        if reason in ("tool_use", "end_turn", "stop_sequence", "malformed_model_output", "malformed_tool_use"):
            return ModelResponse(text, (), "malformed", usage)
        if reason is None:
            raise ModelUnavailable(f"{self}: the reply is not a Converse response; check endpoint_url")
        raise ModelError(f"{self}: {_FINAL_STOPS.get(reason, f'it stopped for an unknown reason, {reason[:40]!r}')}")

    def parameters(self, request: ModelRequest) -> Json:
        """The arguments of the Converse call for a request."""
        return self._parameters(request, Transcript.of(request, self.model_id))

    def _parameters(self, request: ModelRequest, transcript: Transcript) -> Json:
        messages = converse.write(transcript.messages, bool(request.tools), self.citations)
        inference: Json = {"maxTokens": self.max_tokens}
        parameters: Json = {"modelId": self.model_id, "messages": messages, "inferenceConfig": inference}
        if self.temperature is not None:
            inference["temperature"] = self.temperature
        if request.system.strip():
            parameters["system"] = [{"text": encodable(request.system)}]
        if request.tools:
            specs = [
                {"name": each.name, "description": each.description.strip() or each.name}
                | {"inputSchema": {"json": converse.tool_schema(each.parameters)}}
                for each in request.tools
            ]
            parameters["toolConfig"] = {"tools": [{"toolSpec": encodable(spec)} for spec in specs]}
        if self.cache:
            point = {"cachePoint": {"type": "default", **({"ttl": "1h"} if self.cache == "1h" else {})}}
            parameters.get("system", []).append(point)
            messages[-1]["content"].append(point)
        cited = self.citations and not all(file.is_image for file in request.files)  # Claude refuses both at once
        if self.structured_output and not cited and (schema := converse.strict_schema(request.output_schema or {})):
            structure = {"jsonSchema": {"name": "answer", "schema": dumps(schema)}}
            parameters["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
        if self.additional_fields:
            parameters["additionalModelRequestFields"] = self.additional_fields
        return parameters

    def __str__(self) -> str:
        return f"Bedrock model {self.model_id}"

    def _send(self, parameters: Json) -> Json:
        """The response, which may be an error's."""
        from botocore import exceptions, parsers

        # Raised outside the handlers, so that no traceback leads to botocore's error, which may quote the request.
        failure: Exception
        try:
            return dict(self._client.converse(**parameters))
        except exceptions.ClientError as error:
            return dict(error.response)
        except exceptions.ReadTimeoutError:
            failure = too_slow(self, self.timeout)
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
            fix = "check the Region, endpoint_url and the network"
            failure = ModelUnavailable(f"{self} is out of reach ({type(error).__name__}): {fix}")
        except parsers.ResponseParserError:
            failure = ModelUnavailable(f"{self}: the reply is not a Converse response; check endpoint_url")
        except exceptions.BotoCoreError as error:
            failure = ModelError(
                f"{self}: {type(error).__name__}; check the AWS credentials, the Region and the options"
            )
        raise failure

    def _refused(self, response: Json, request: ModelRequest) -> Exception:
        code, metadata = response["Error"].get("Code") or "an error", response["ResponseMetadata"]
        status = 429 if code == "ThrottlingException" else metadata.get("HTTPStatusCode", 0)
        if code in _RETRIED or status in (408, 429) or status >= 500:
            return settings.unavailable(self, code, status, metadata.get("HTTPHeaders", {}).get("retry-after"))
        fix = _FIXES.get(code) or settings.advice(
            response["Error"].get("Message", ""),
            request,
            "check that the model takes these options, tools and a system prompt",
        )
        return ModelError(f"{self} answered {code} (request {metadata.get('RequestId', 'unknown')}): {fix}")

    @cached_property
    def _client(self) -> Any:
        from botocore.config import Config

        # Converse has no idempotency token and each attempt is billed, so only the state machine retries.
        config = Config(
            connect_timeout=settings.CONNECT_TIMEOUT,
            read_timeout=self.timeout,
            retries={"total_max_attempts": 1},
            tcp_keepalive=True,
        )
        client = access.get().client(
            "bedrock-runtime", region_name=self.region, endpoint_url=self.endpoint_url, config=config
        )
        client.meta.events.register("before-parse.bedrock-runtime.Converse", _before_parsing)
        return client


def _usage(counts: Json) -> Usage:
    read = [counts.get(key, 0) for key in ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")]
    return Usage(sum(read) if min(read) >= 0 else min(read), counts.get("outputTokens", 0))  # no sum hides a negative


def _before_parsing(response_dict: Json, **_: Any) -> None:
    body, response_dict["body"] = response_dict["body"].decode(errors="replace"), b"{}"
    if body.lstrip().startswith("{"):  # botocore's parser would crash on other JSON
        with suppress(ValueError, RecursionError):
            response_dict["body"] = habits.with_exact_arguments(body, "input").encode()
