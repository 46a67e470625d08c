"""Loopback stand-ins for Bedrock's Converse and for an OpenAI-compatible server. They refuse what the real ones do.

    with BedrockServer([Fault.THROTTLE, {"calls": [{"name": "find_order", "args": {}}]}, {"text": "Done."}]) as server:
        model = BedrockModel("m", endpoint_url=server.url)
    server.requests  # each body, as it was sent
    server.problems  # why any was refused

Each request takes the next reply. A reply is a `Fault`, a function from the request's body to a reply, or a mapping:
`text`, `calls` ([{name, args, id}]), `stop` (the provider's word), `usage` ({input, output}), `reasoning` (text, which
the server signs), `delay` (seconds), `trickle` (send only newlines, until the server closes), and `body` (the whole
response, as JSON data or bytes). Each server plays its strictest model: it takes back only call ids of its own form,
refuses a user's text straight after a tool's result, and on Bedrock binds a signature to the prompt before it.
"""

import base64
import hashlib
import json
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
SIGNS = {"pdf": b"%PDF", "png": b"\x89PNG", "jpeg": b"\xff\xd8", "gif": b"GIF8", "webp": b"RIFF"}


@dataclass(frozen=True)
class Fault:
    """An error response. Status 0 closes the connection without one."""

    status: int
    code: str = ""
    message: str = "scripted"
    retry_after: str = ""


Fault.THROTTLE = Fault(429, "ThrottlingException")
Fault.UNAVAILABLE = Fault(503, "ServiceUnavailableException")
Fault.DENIED = Fault(403, "AccessDeniedException")
Fault.HANG_UP = Fault(0)


class Invalid(Exception):
    pass


def require(holds, problem):
    if not holds:
        raise Invalid(problem)


def check_file(kind, encoded):
    require(base64.b64decode(encoded, validate=True).startswith(SIGNS[kind]), f"the file is not a valid {kind}")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        status, headers, body = self.server.owner.answer(self.path, self.headers, raw)
        self.close_connection = True
        if status and body is None:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
            while not self.server.owner.closed.wait(0.01):
                self.wfile.write(b"\n")
        elif status:
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            standard = {"Content-Type": "application/json", "Content-Length": len(body), "Connection": "close"}
            for name, value in {**standard, **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server:
    def __init__(self, replies=()):
        self.replies = list(replies)
        self.requests, self.paths, self.headers, self.problems = [], [], [], []
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self._http.handle_error = lambda *_: None  # a client that timed out has gone
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._http.shutdown()
        self._http.server_close()

    def answer(self, path, headers, raw):
        with self._lock:
            try:
                body = json.loads(raw)
                self.requests.append(body)
                self.paths.append(unquote(path))
                self.headers.append(dict(headers))
                json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # no NaN, and no lone surrogate
                reply = self.check(path, headers, body)
                require(reply or self.replies, "the server has run out of replies")
            except (Invalid, ValueError, LookupError, TypeError) as error:
                self.problems.append(f"{type(error).__name__}: {error}")
                return self.fault(Fault(400, "ValidationException", str(error)))
            reply = reply or self.replies.pop(0)
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, Fault):
            status, headers, error = self.fault(reply)
            return status, headers | ({"Retry-After": reply.retry_after} if reply.retry_after else {}), error
        if reply.get("trickle"):
            return 200, {}, None
        time.sleep(reply.get("delay", 0))
        return 200, {}, reply["body"] if "body" in reply else self.response(reply, body)


def signature(text, body, before=None):
    """Of reasoning that follows the first `before` messages of a request."""

    def uncached(blocks):
        return [block for block in blocks if "cachePoint" not in block]

    messages = [uncached(message["content"]) for message in body["messages"][:before]]
    signed = [text, uncached(body.get("system", ())), body.get("toolConfig"), messages]
    return hashlib.sha256(json.dumps(signed).encode()).hexdigest()


class BedrockServer(_Server):
    def fault(self, fault):
        return fault.status, {"x-amzn-ErrorType": fault.code, "x-amzn-RequestId": "r-1"}, {"message": fault.message}

    def response(self, reply, body):
        content = []
        if "reasoning" in reply:
            signed = {"text": reply["reasoning"], "signature": signature(reply["reasoning"], body)}
            content.append({"reasoningContent": {"reasoningText": signed}})
        if "text" in reply:
            content.append({"text": reply["text"]})
        for call in reply.get("calls", ()):
            use = {"toolUseId": call.get("id", "tooluse_1"), "name": call["name"], "input": call.get("args", {})}
            content.append({"toolUse": use})
        usage = {"input": 10, "output": 5, **reply.get("usage", {})}
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": reply.get("stop", "tool_use" if reply.get("calls") else "end_turn"),
            "usage": {
                "inputTokens": usage["input"],
                "outputTokens": usage["output"],
                "totalTokens": sum(usage.values()),
            },
            "metrics": {"latencyMs": 1},
        }

    def check(self, path, headers, body):
        require(re.fullmatch(r"/model/[^/]+/converse", path), "no such operation")
        require("/bedrock/aws4_request" in headers.get("Authorization", ""), "the request is not signed")
        require(body["inferenceConfig"]["maxTokens"] > 0, "maxTokens is not set")
        messages = body["messages"]
        roles = [message["role"] for message in messages]
        require(
            roles == [*["user", "assistant"] * (len(roles) // 2), "user"], "roles must alternate, from user to user"
        )
        blocks = [*body.get("system", ()), *(block for message in messages for block in message["content"])]
        for block in blocks:
            self._check_block(block, "toolConfig" in body)
        require(sum("cachePoint" in block for block in blocks) <= 4, "more than 4 cache points")
        ids = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        require(len(ids) == len(set(ids)), "toolUse ids must be unique")
        names = [block["document"]["name"] for block in blocks if "document" in block]
        require(len(names) <= 5, "You can't include more than 5 documents in a request")
        require(len(names) == len(set(names)), "Messages can't contain duplicate document names")
        require(len(names) + sum("image" in block for block in blocks) <= 20, "too many images and documents")
        asked = []
        for place, message in enumerate(messages):
            content = message["content"]
            for signed in filter(None, (block.get("reasoningContent", {}).get("reasoningText") for block in content)):
                require(signed["signature"] == signature(signed["text"], body, place), "invalid signature")
            require(any("cachePoint" not in block for block in content), "a message is empty")
            kinds = {kind for block in content for kind in block}
            require("document" not in kinds or "text" in kinds, "A text block must be included when using documents")
            require(message["role"] == "user" or not kinds & {"document", "image"}, "only a user may send a file")
            answered = [block["toolResult"]["toolUseId"] for block in content if "toolResult" in block]
            require(answered == asked, "Expected toolResult blocks")
            require(not asked or not any("text" in block for block in content), "text beside a toolResult")
            asked = [block["toolUse"]["toolUseId"] for block in content if "toolUse" in block]
        require(not asked, "Expected toolResult blocks")
        if "toolConfig" in body:
            self._check_tools(body["toolConfig"])
        if "outputConfig" in body:
            self._check_schema(json.loads(body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]))

    def _check_block(self, block, has_tools):
        [(kind, value)] = block.items()
        require(has_tools or kind not in ("toolUse", "toolResult"), "toolConfig must be defined")
        if kind == "text":
            require(value.strip(), "text content blocks must be non-empty")
        elif kind == "toolUse":
            require(NAME.fullmatch(value["name"]), "toolUse.name does not match its pattern")
            require(re.fullmatch(r"[a-zA-Z0-9_.:-]{1,64}", value["toolUseId"]), "toolUseId does not match its pattern")
            require(isinstance(value["input"], dict), "toolUse.input must be an object")
        elif kind == "toolResult":
            require("status" not in value, "this model does not support the status field")
            require(value["content"], "a toolResult is empty")
            for part in value["content"]:
                require(isinstance(part["json"], dict) if "json" in part else part["text"].strip(), "a bad toolResult")
        elif kind in ("document", "image"):
            require((value["format"] == "pdf") == (kind == "document"), "a bad format")
            require(kind == "image" or re.fullmatch(r"( ?[A-Za-z0-9()\[\]-]){1,200}", value["name"]), "a bad name")
            check_file(value["format"], value["source"]["bytes"])
        elif kind == "cachePoint":
            require(value["type"] == "default" and value.get("ttl") in (None, "5m", "1h"), "a bad cachePoint")

    def _check_tools(self, config):
        require(config["tools"], "toolConfig.tools is empty")
        require("none" not in config.get("toolChoice", {}), "toolChoice has no none")
        for spec in (tool["toolSpec"] for tool in config["tools"]):
            require(NAME.fullmatch(spec["name"]) and spec.get("description", "-"), "a bad toolSpec")
            require(spec["inputSchema"]["json"].get("type") == "object", "a tool's schema must be an object")
            require("additionalProperties" not in spec["inputSchema"]["json"], "Nova takes no additionalProperties")

    def _check_schema(self, schema):
        bounds = r"minimum|maximum|multipleOf|(min|max)(Length|Items)|\$ref"
        require(not any(re.search(bounds, keyword, re.I) for keyword in schema), "an unsupported schema keyword")
        require(schema.get("type") != "object" or schema["additionalProperties"] is False, "an open object")
        items = [schema["items"]] if "items" in schema else []
        for each in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items):
            self._check_schema(each)


class OpenAIServer(_Server):
    """`url` is the `base_url`. With `key`, any other bearer token gets a 401 that quotes it, as OpenAI's does."""

    def __init__(self, replies=(), key=None):
        super().__init__(replies)
        self.url += "/v1"
        self.key = key
        self._ids = set()

    def _is_own(self, call_id):
        return call_id in self._ids or re.fullmatch(r"[A-Za-z0-9]{9}", call_id)

    def fault(self, fault):
        return fault.status, {}, {"error": {"message": fault.message, "code": fault.code}}

    def response(self, reply, body):
        message = {"role": "assistant", "content": reply.get("text")}
        if "reasoning" in reply:
            message["reasoning_content"] = reply["reasoning"]
        for call in reply.get("calls", ()):
            args = call.get("args", {})
            function = {"name": call["name"], "arguments": args if isinstance(args, str) else json.dumps(args)}
            made = {"id": call.get("id", "call_1"), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
            self._ids.add(made["id"])
        usage = {"input": 10, "output": 5, **reply.get("usage", {})}
        stop = reply.get("stop", "tool_calls" if reply.get("calls") else "stop")
        return {
            "object": "chat.completion",
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": stop}],
            "usage": {"prompt_tokens": usage["input"], "completion_tokens": usage["output"]},
        }

    def check(self, path, headers, body):
        if path.partition("?")[0] != "/v1/chat/completions":
            return Fault(404)
        if self.key and headers.get("Authorization") != f"Bearer {self.key}":
            return Fault(401, "invalid_api_key", f"Incorrect API key provided: {headers.get('Authorization')}")
        require(body.get("tools") != [], "tools is empty")
        require(all(NAME.fullmatch(tool["function"]["name"]) for tool in body.get("tools", ())), "a bad tool name")
        roles = "".join(message["role"][0] for message in body["messages"])
        require(re.fullmatch(r"s?u(a(t+|u))*", roles), "roles must alternate")  # as strict chat templates demand
        asked = []
        for message in body["messages"]:
            calls = message.get("tool_calls", ())
            if isinstance(message["content"], list):
                require(message["role"] == "user" and not asked, "only a user may send a file")
                for part in message["content"]:
                    self._check_part(part["type"], part[part["type"]])
                continue
            require(message["content"].strip() if message["content"] is not None else calls, "a message is blank")
            if message["role"] == "tool":
                require(asked and asked.pop(0) == message["tool_call_id"], "a tool message answers no call")
                continue
            require(not asked, "a call has no tool message")
            asked = [call["id"] for call in calls]
            require(len(set(asked)) == len(asked) and all(map(self._is_own, asked)), "a bad call id")
            for function in (call["function"] for call in calls):
                require(NAME.fullmatch(function["name"]), "a bad function name")
                require(isinstance(json.loads(function["arguments"]), dict), "arguments must be an object")
        require(not asked, "a call has no tool message")
        return None

    def _check_part(self, kind, value):
        if kind == "text":
            require(value.strip(), "a text part is blank")
            return
        url, types = (value["file_data"], "application") if kind == "file" else (value["url"], "image")
        require(kind == "image_url" or value["filename"], "a file needs a filename")
        require(found := re.fullmatch(rf"data:{types}/(\w+);base64,(.+)", url), "not a data URL of that type")
        check_file(*found.groups())
