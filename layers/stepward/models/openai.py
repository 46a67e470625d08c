"""Any server with OpenAI's chat completions API, such as Ollama, vLLM or llama.cpp."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from stepward.errors import ModelError, ModelUnavailable
from stepward.formats import Json, dumps
from stepward.models import habits, settings
from stepward.models.access import access
from stepward.models.deadline import too_slow, within
from stepward.models.keys import Secret, is_key
from stepward.models.protocol import Attachment, Message, ModelRequest, ModelResponse, ToolCall, Usage
from stepward.models.transcript import Transcript, encodable, estimate

#: The fields in which servers put reasoning that they want back.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_WHOLE = ("stop", "tool_calls", "eos", "eos_token", "stop_sequence")
_OURS = ("model", "messages", "tools", "stream", "n")


class OpenAIModel:
    """A model behind an OpenAI-compatible server. The CDK construct lets the model Lambda read `api_key_secret`.

    Args:
        model: The server's name for the model.
        base_url: What comes before /chat/completions, such as "http://localhost:11434/v1" for Ollama.
        api_key_secret: The name or ARN of a Secrets Manager secret: the key, or JSON with an `api_key`.
        api_key_env: The name of an environment variable that holds the key. Where it is set, no secret is read.
        max_tokens: The longest reply.
        structured_output: Have the server enforce an agent's `output=`, on requests that offer no tools.
        additional_fields: More fields for the request's body, such as `{"seed": 1}`.
        timeout: Seconds to wait for the whole reply.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str,
        api_key_secret: str | None = None,
        api_key_env: str | None = None,
        max_tokens: int = 4096,
        temperature: float | None = None,
        structured_output: bool = True,
        additional_fields: Mapping[str, Any] | None = None,
        timeout: float = settings.READ_TIMEOUT,
    ) -> None:
        name = "OpenAIModel"
        settings.require(isinstance(model, str) and model.strip(), name, "give the server's name for the model")
        settings.check_url(name, "base_url", base_url)
        settings.check_options(name, max_tokens, temperature, 2, timeout, additional_fields)
        named = isinstance(api_key_secret, str) and api_key_secret and not re.match(r"sk-[\w-]{20}", api_key_secret)
        settings.require(api_key_secret is None or named, name, "api_key_secret names a secret; it is not the key")
        variable = isinstance(api_key_env, str) and re.fullmatch(r"[A-Z_][A-Z0-9_]*", api_key_env)
        problem = "api_key_env names a variable, in capitals, such as OPENAI_API_KEY; it is not the key"
        settings.require(api_key_env is None or variable, name, problem)
        self.additional_fields = dict(additional_fields or {})
        free = self.additional_fields.keys().isdisjoint(_OURS)
        settings.require(free, name, f"additional_fields cannot set {', '.join(_OURS)}")
        self.model = model
        self.base_url = base_url
        self.api_key_secret = api_key_secret
        self.api_key_env = api_key_env
        self.max_tokens = max_tokens
        self.temperature = temperature
        self.structured_output = structured_output
        self.timeout = timeout
        self._secret = Secret(api_key_secret, f"{self}: the secret in api_key_secret") if api_key_secret else None
        self._key: str | None = None

    def complete(self, request: ModelRequest) -> ModelResponse:
        transcript = Transcript.of(request, self.model, _call_id)
        body = dumps(self._body(request, transcript)).encode()
        reply = within(self.timeout, self, lambda: self._send(body))
        text = reply.data.decode(errors="replace")
        if reply.status != 200:
            if malformed := habits.garbled(text, request):
                return malformed
            raise self._refused(reply.status, text, reply.headers.get("Retry-After"), request)
        with suppress(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
            return self._response(json.loads(habits.with_exact_arguments(text, "arguments")), request, transcript)
        raise ModelUnavailable(f"{self}: the reply is not a chat completion; check base_url, which usually ends in /v1")

    def body(self, request: ModelRequest) -> Json:
        """The JSON that is posted for a request."""
        return self._body(request, Transcript.of(request, self.model, _call_id))

    def _body(self, request: ModelRequest, transcript: Transcript) -> Json:
        messages: list[Json] = (
            [{"role": "system", "content": encodable(request.system)}] if request.system.strip() else []
        )
        for message in transcript.messages:
            for each in self._messages(message):
                _append(messages, each)
            if message.files:
                messages[-1].setdefault("files", []).extend(message.files)
        numbers = count(1)
        for each in messages:
            if files := each.pop("files", None):  # otherwise it stays text, which is all that some servers take
                each["content"] = [*(_part(file, numbers) for file in files), {"type": "text", "text": each["content"]}]
        # OpenAI's own newer models refuse `max_tokens`, and some other servers know nothing else.
        hosted = (urlsplit(self.base_url).hostname or "").endswith((".openai.com", ".openai.azure.com"))
        renamed = hosted or "max_completion_tokens" in self.additional_fields
        body: Json = {"model": self.model, "messages": messages}
        body["max_completion_tokens" if renamed else "max_tokens"] = self.max_tokens
        if self.temperature is not None:
            body["temperature"] = self.temperature
        if request.tools:
            functions = [
                {"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools
            ]
            body["tools"] = [{"type": "function", "function": encodable(function)} for function in functions]
        elif self.structured_output and (request.output_schema or {}).get("type") == "object":
            # Not with tools: a server that enforces the schema by grammar would leave no way to call one.
            schema = {"name": "answer", "schema": request.output_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return {**body, **self.additional_fields}

    def __str__(self) -> str:
        return f"model {self.model} at {urlsplit(self.base_url).netloc}"

    def _messages(self, message: Message) -> list[Json]:
        if message.results:
            return [{"role": "tool", "tool_call_id": each.call_id, "content": each.text} for each in message.results]
        made = {"role": message.role, "content": message.text or None, **message.extra.get("openai", {})}
        if message.extra["stale"]:
            made.pop("reasoning_details", None)  # the one that is signed
        signatures = message.extra.get("calls", [])
        for index, call in enumerate(message.calls):
            function = {"name": call.name, "arguments": dumps(call.args)}
            signed = {"extra_content": signatures[index]} if any(signatures[index : index + 1]) else {}
            made.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function, **signed}
            )
        return [made]

    def _response(self, reply: Json, request: ModelRequest, transcript: Transcript) -> ModelResponse:
        choice = reply["choices"][0]
        message, reason = choice["message"], choice.get("finish_reason")
        text = message.get("content") or ""
        if not isinstance(text, str):
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        sent = habits.without_echoes(message.get("tool_calls") or [], _call)
        calls = tuple(map(_call, sent))
        counts = reply.get("usage") or {}
        usage = Usage(int(counts.get("prompt_tokens") or 0), int(counts.get("completion_tokens") or 0))
        usage = usage if usage != Usage() else estimate(request, text, calls)
        if reason in ("length", "model_length"):
            return ModelResponse(text, (), "cut", usage)
        if reason == "content_filter" or message.get("refusal"):
            raise ModelError(f"{self}: a content filter stopped the reply, or the model refused")
        if reason in (None, "abort", "error"):
            raise ModelUnavailable(f"{self}: the server did not finish the reply; its log has the reason")
        if reason not in _WHOLE:
            raise ModelError(f"{self}: it stopped for an unknown reason, {str(reason)[:40]!r}")
        if reason == "tool_calls" and not calls:
            return ModelResponse(text, (), "malformed", usage)
        reasoning = {key: message[key] for key in _REASONING if message.get(key)}
        signatures = [each.get("extra_content") for each in sent]
        kept = {"openai": reasoning, "calls": signatures} if reasoning or any(signatures) else {}
        return ModelResponse(text, calls, "end", usage, transcript.extra(calls, kept))

    def _send(self, body: bytes) -> Any:
        key = self._key = self._key or self._fetch_key()
        reply = self._post(body, key)
        if reply.status == 401 and key:
            self._key = self._fetch_key()  # it may have been rotated
            if self._key != key:
                return self._post(body, self._key)
        return reply

    def _post(self, body: bytes, key: str | None) -> Any:
        from urllib3.exceptions import HTTPError, ReadTimeoutError, SSLError

        parts = urlsplit(self.base_url)
        url = parts._replace(path=f"{parts.path.rstrip('/')}/chat/completions").geturl()
        headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
        try:
            return self._pool.request("POST", url, body=body, headers=headers, redirect=False)
        except ReadTimeoutError:
            raise too_slow(self, self.timeout) from None
        except HTTPError as error:
            if isinstance(error, SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ModelError(f"{self}: its certificate is not trusted; set SSL_CERT_FILE to its issuer's") from None
            fix = "check that the server is running, and base_url"
            raise ModelUnavailable(f"{self} is out of reach ({type(error).__name__}): {fix}") from None

    def _refused(self, status: int, text: str, retry_after: str | None, request: ModelRequest) -> Exception:
        if status == 429 and "insufficient_quota" in text:
            fix = "the account has no credit left"
        elif status in (408, 409, 425, 429) or status >= 500:
            return settings.unavailable(self, f"HTTP {status}", status, retry_after)
        elif status in (401, 403):
            source = "api_key_env" if self._variable() else "api_key_secret"
            fix = f"check the key in {source}" if self._key else "it needs a key; set api_key_env or api_key_secret"
        elif status in (404, 405) or status < 400:
            fix = "check the model's name, and base_url, which usually ends in /v1"
        else:
            fix = settings.advice(text, request, "check that the server takes these options; its log has the reason")
        return ModelError(f"{self} answered HTTP {status}: {fix}")

    def _variable(self) -> str:
        return ((self.api_key_env and access.get().variable(self.api_key_env)) or "").strip()

    def _fetch_key(self) -> str | None:
        key = self._variable()
        if self._secret and not key:
            return self._secret.fetch()
        if self.api_key_env and not is_key(key):
            # The name is left out: it would be the key, if that was given by mistake.
            problem = "must hold only the key" if key else "is not set: export it, or once deployed use api_key_secret"
            raise ModelError(f"{self}: the environment variable that api_key_env names {problem}")
        return key or None

    @cached_property
    def _pool(self) -> Any:
        import urllib3

        timeout = urllib3.Timeout(connect=settings.CONNECT_TIMEOUT, read=self.timeout)
        return urllib3.PoolManager(timeout=timeout, retries=False, maxsize=8)


def _call(sent: Json) -> ToolCall:
    function = sent["function"]
    return ToolCall(str(function.get("name") or ""), function.get("arguments"), str(sent.get("id") or ""))


def _part(file: Attachment, numbers: Iterator[int]) -> Json:
    """The file's own name is a user's text, which a server might use as a path."""
    url = f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}"
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": f"document-{next(numbers)}.pdf", "file_data": url}}


def _call_id(ours: str) -> str:
    """Nine letters and digits, which is all that Mistral takes."""
    return hashlib.sha256(ours.encode()).hexdigest()[:9]


def _append(messages: list[Json], message: Json) -> None:
    """Merge neighbours of one role: many chat templates refuse them."""
    if messages and messages[-1]["role"] == message["role"] != "tool":
        previous = messages.pop()
        message = {
            **previous,
            **message,
            "content": "\n\n".join(filter(None, (previous["content"], message["content"]))),
        }
    messages.append(message)
