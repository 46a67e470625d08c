"""Stepward runs LLM agents on AWS Lambda and Step Functions. The model proposes; compiled code decides."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepward.client import ApiError, Client
    from stepward.errors import Breach, DefinitionError, StepwardError, ToolError, UnstoredResult
    from stepward.hooks import HookEvent, on
    from stepward.integrations import Aborted, Complete, Yield, as_tool
    from stepward.invariants import After, Limit, OncePer
    from stepward.rules import Call, Decision, PastCall, RunInfo, rule
    from stepward.tools import Detokenise, ToolContext, tool
    from stepward.vault.detectors import Detector
    from stepward.workflow import Agent, Budget, ForEach, Parallel, Transition, Vaulted, Workflow, stage

__version__ = "0.1.0"

__all__ = [
    "Aborted",
    "After",
    "Agent",
    "ApiError",
    "Breach",
    "Budget",
    "Call",
    "Client",
    "Complete",
    "Decision",
    "DefinitionError",
    "Detector",
    "Detokenise",
    "ForEach",
    "HookEvent",
    "Limit",
    "OncePer",
    "Parallel",
    "PastCall",
    "RunInfo",
    "StepwardError",
    "ToolContext",
    "ToolError",
    "Transition",
    "UnstoredResult",
    "Vaulted",
    "Workflow",
    "Yield",
    "as_tool",
    "on",
    "rule",
    "stage",
    "tool",
]

# Names load on first use, so that each Lambda imports only what it needs.
_MODULES = {
    "client": ("ApiError", "Client"),
    "errors": ("Breach", "DefinitionError", "StepwardError", "ToolError", "UnstoredResult"),
    "hooks": ("HookEvent", "on"),
    "integrations": ("Aborted", "Complete", "Yield", "as_tool"),
    "invariants": ("After", "Limit", "OncePer"),
    "rules": ("Call", "Decision", "PastCall", "RunInfo", "rule"),
    "tools": ("Detokenise", "ToolContext", "tool"),
    "vault.detectors": ("Detector",),
    "workflow": ("Agent", "Budget", "ForEach", "Parallel", "Transition", "Vaulted", "Workflow", "stage"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"stepward.{module}"), name)
        raise AttributeError(f"module 'stepward' has no attribute {name!r}")
