"""Model adapters, and the protocol for writing another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stepward.errors import ModelError, ModelUnavailable
from stepward.models.protocol import (
    Attachment,
    Message,
    Model,
    ModelRequest,
    ModelResponse,
    ToolCall,
    ToolResult,
    ToolSchema,
    Usage,
)

if TYPE_CHECKING:
    from stepward.models.bedrock import BedrockModel
    from stepward.models.fallback import FallbackModel
    from stepward.models.openai import OpenAIModel
    from stepward.models.scripted import ScriptedModel

__all__ = [
    "Attachment",
    "BedrockModel",
    "FallbackModel",
    "Message",
    "Model",
    "ModelError",
    "ModelRequest",
    "ModelResponse",
    "ModelUnavailable",
    "OpenAIModel",
    "ScriptedModel",
    "ToolCall",
    "ToolResult",
    "ToolSchema",
    "Usage",
]

_MODULES = {
    "BedrockModel": "bedrock",
    "FallbackModel": "fallback",
    "OpenAIModel": "openai",
    "ScriptedModel": "scripted",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'stepward.models' has no attribute {name!r}")
        return getattr(import_module(f"stepward.models.{_MODULES[name]}"), name)
