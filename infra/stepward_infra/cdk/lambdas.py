"""The Lambda functions, each with its own role and files, on one layer."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from aws_cdk import Annotations, AssetHashType, Duration, Stage, Tags
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from stepward import limits
from stepward.engine.kind import Worker
from stepward.ledger import sha256
from stepward_infra.cdk.archives import digest, write_zip
from stepward_infra.cdk.bundles import Bundler
from stepward_infra.cdk.layer import UNZIPPED_BYTES, Layer, build_layer
from stepward_infra.cdk.mcp import server_warnings, servers_of, token_rights
from stepward_infra.cdk.onnx_layer import build_onnx_layer
from stepward_infra.cdk.options import ToolProps, require
from stepward_infra.cdk.pins import pin_function, retain
from stepward_infra.cdk.rights import NETWORKING, Place, Rights, Statement, allow
from stepward_infra.cdk.roles import acknowledge, permit, service_role
from stepward_infra.cdk.storage import RETAINED
from stepward_infra.compiler.build import Compiled
from stepward_infra.deployments import TOOL_TAG, role_path

TRACING = allow("xray:PutTraceSegments xray:PutTelemetryRecords", "*")
#: No run calls these, so they need no versions.
_UNPINNED = ("api", "sweeper")
#: An app sets this context key to false if no run is open on the first release.
KEEP_APPENDING_ROLE = "stepward:keepAppendingStageRole"


def environment(**settings: Any) -> dict[str, str]:
    """Fields of `Settings`, as variables."""
    return {
        f"STEPWARD_{name.upper()}": value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        for name, value in settings.items()
        if value is not None
    }


class Lambdas:
    """Makes the functions of one deployment."""

    def __init__(
        self,
        scope: Construct,
        compiled: Compiled,
        rights: Rights,
        runtime: lambda_.Runtime | None,
        architecture: lambda_.Architecture,
        log_retention: logs.RetentionDays,
    ) -> None:
        self._scope, self._compiled, self._rights, self._architecture = scope, compiled, rights, architecture
        self._runtime = runtime or lambda_.Runtime(f"python3.{sys.version_info.minor}", lambda_.RuntimeFamily.PYTHON)
        minor = self._runtime.name.removeprefix("python3.")
        require(minor.isdigit() and int(minor) >= 11, f"runtime must be Python 3.11 or newer, not {self._runtime.name}")
        self._built = build_layer(compiled.root, f"3.{minor}", architecture.name)
        self._bundler = Bundler(compiled, self._built.modules)
        self._layers = self._stage_layers = {self._built: self._publish("Layer", self._built)}
        if compiled.sentence_models:
            onnx = build_onnx_layer(compiled.sentence_models, self._built, f"3.{minor}", architecture.name)
            self._stage_layers = self._layers | {onnx: self._publish("OnnxLayer", onnx)}
        # Two groups, so that a tool cannot forge lines in the policy Lambda's log.
        self.logs, self.tool_logs = (
            logs.LogGroup(scope, name, retention=log_retention, removal_policy=RETAINED)
            for name in ("Logs", "ToolLogs")
        )

    def kit(
        self, name: str, settings: Mapping[str, Any], extra: Sequence[Statement] = (), role_id: str = "Role"
    ) -> lambda_.Function:
        scope = Construct(self._scope, name.title())
        role = self._role(scope, role_id, self.logs, [*self._rights.of(name), *extra, TRACING])
        return self._function(
            scope,
            name,
            role=role,
            log_group=self.logs,
            timeout=Duration.seconds(limits.LAMBDA_TIMEOUTS[name]),
            memory_size=1024 if name == "api" else 512,
            environment=environment(**settings),
            tracing=lambda_.Tracing.ACTIVE,
        )

    def worker(
        self, name: Worker, settings: Mapping[str, Any], extra: Callable[[Place], list[Statement]] = lambda place: []
    ) -> lambda_.Function:
        """Other rights, as for other models, make another role. The old one stays with the old versions."""
        anywhere = Rights.anywhere()
        rights = sha256(json.dumps([*anywhere.of(name), *extra(anywhere.place)]))
        function = self.kit(name, settings, extra(self._rights.place), f"Role{rights[:8]}")
        retain(cast(iam.Role, function.role))
        return function

    def keep_appending_role(self, stage: lambda_.Function) -> None:
        """The role of the first release's stage Lambda, for the runs that are still open on it. No new version has it.

        That release did not retain it, and CloudFormation goes by the template that a resource was last in. So it
        must stay in this one, under the same ids. `stepward versions --prune` takes its own policy away.
        """
        statements = [*self._rights.of_appending_stage(), TRACING]
        role = self._role(cast(Construct, stage.node.scope), "Role", self.logs, statements)
        granted = cast(iam.Policy, cast(iam.Role, stage.role).node.find_child("DefaultPolicy"))
        granted.attach_to_role(role)  # old bodies still need what the app grants,
        role.node.find_child("DefaultPolicy").node.add_dependency(granted)  # and with no gap
        retain(role)

    def tool(self, name: str, settings: Mapping[str, Any], props: ToolProps) -> lambda_.Function:
        """All of it is retained, for the runs that are still open when a deploy removes the tool."""
        source, scope = self._compiled.tools[name], Construct(self._scope, f"Tool-{name}")
        extra = [*(NETWORKING if props.vpc or props.sandbox else ()), *(() if props.sandbox else (TRACING,))]
        servers = servers_of(self._compiled.real_tools[name])
        require(not (servers and props.sandbox), f"the tool {name!r} calls an MCP server, so it cannot be sandboxed")
        extra += token_rights(servers, self._rights.place)
        for warning in server_warnings(servers):
            Annotations.of(scope).add_warning_v2("stepward:mcpServer", warning)
        role = self._role(scope, "Role", self.tool_logs, [*self._rights.of(f"tool:{name}"), *extra])
        function = self._function(
            scope,
            f"tool:{name}",
            role=role,
            log_group=self.tool_logs,
            # A call that has not reported back this long after it began, plus a margin, is taken to have crashed.
            timeout=Duration.seconds(source.info.timeout),
            memory_size=props.memory_mb,
            environment={**props.environment, **environment(**settings, tool=f"{source.module}:{source.function}")},
            tracing=None if props.sandbox else lambda_.Tracing.ACTIVE,
            vpc=props.vpc,
            vpc_subnets=props.vpc_subnets,
            security_groups=list(props.security_groups) or None,
        )
        for secret in props.secrets:
            secret.grant_read(function)
        Tags.of(function).add(TOOL_TAG, self._rights.deployment)
        retain(scope)
        return function

    def _role(self, scope: Construct, name: str, group: logs.LogGroup, statements: list[Statement]) -> iam.Role:
        """Our statements share one policy with the user's grants. A retained policy that held only those would
        outlive the removal of the last one, and so never revoke it."""
        role = service_role(scope, name, "lambda", role_path(self._rights.place.region, self._rights.deployment))
        permit(role, [*statements, allow("logs:CreateLogStream logs:PutLogEvents", group.log_group_arn)])
        return role

    def _publish(self, name: str, layer: Layer) -> lambda_.LayerVersion:
        return lambda_.LayerVersion(
            self._scope,
            name,
            code=_code(layer.path, layer.digest),
            compatible_runtimes=[self._runtime],
            compatible_architectures=[self._architecture],
        )

    def _function(self, scope: Construct, name: str, **options: Any) -> lambda_.Function:
        files = self._bundler.files(name)
        layers = self._stage_layers if name == "stage" else self._layers
        size = sum(layer.unzipped_bytes for layer in layers) + sum(map(len, files.values()))
        require(
            size <= UNZIPPED_BYTES,
            f"the {name} Lambda and the layer{'s' * (len(layers) > 1)} are {size >> 20} MB unzipped, "
            f"and Lambda allows {UNZIPPED_BYTES >> 20}; "
            "move large data files to S3, or drop packages from layers/requirements.txt",
        )
        path = Path(cast(Stage, Stage.of(scope)).outdir).resolve() / "stepward" / f"{digest(files)}.zip"
        write_zip(path, files)
        function = lambda_.Function(
            scope,
            "Function",
            description=f"Stepward {name} of {self._rights.deployment}",
            code=_code(path, path.stem),
            handler=f"stepward.handlers.{name.partition(':')[0]}.handler",
            runtime=self._runtime,
            architecture=self._architecture,
            layers=list(layers.values()),
            **options,
        )
        acknowledge(
            function, "L1", "The runtime is the Python that the project is tested with, unless runtime= is set."
        )
        if name not in _UNPINNED:
            pin_function(function)
        return function


def _code(path: Path, name: str) -> lambda_.Code:
    return lambda_.Code.from_asset(str(path), asset_hash=name, asset_hash_type=AssetHashType.CUSTOM)
