"""The CDK construct, in `construct.py`, and its parts.

options.py, callers.py  what an app passes in: settings, and who may call the API
bundles.py, layer.py, onnx_layer.py, archives.py    the code that ships
rights.py, models.py, mcp.py    what each role may do, as plain data
storage.py, roles.py, lambdas.py, machines.py, gateway.py, sandbox.py, monitoring.py    the resources
pins.py                 the versions and machines that open runs go on using
sources.py              the buckets, queues and events that the API takes in from
quotas.py               what CloudFormation would otherwise refuse halfway through a deploy
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepward_infra.cdk.construct import Stepward
    from stepward_infra.cdk.options import JwtAuth, ToolProps

__all__ = ["JwtAuth", "Stepward", "ToolProps"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """The CDK starts Node, which takes seconds, and the modules that build no resources do without it."""
        if name not in __all__:
            raise AttributeError(f"module 'stepward_infra.cdk' has no attribute {name!r}")
        return getattr(import_module("stepward_infra.cdk.construct"), name)
