"""The `Stepward` construct."""

import json
import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from aws_cdk import Annotations, CfnOutput, Duration, Names, Stack, Tags
from aws_cdk import aws_apigatewayv2 as apigateway
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_lambda_event_sources as event_sources
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stepward.api.callers import RIGHTS
from stepward.values.hints import suggest
from stepward_infra.cdk.bundles import KIT_FUNCTIONS
from stepward_infra.cdk.callers import Caller
from stepward_infra.cdk.gateway import SIGNAL_PATHS, Gateway
from stepward_infra.cdk.lambdas import KEEP_APPENDING_ROLE, Lambdas, environment
from stepward_infra.cdk.machines import create_machines, invoking
from stepward_infra.cdk.models import model_rights, model_warnings, require_models
from stepward_infra.cdk.monitoring import Monitoring
from stepward_infra.cdk.options import JwtAuth, ToolProps, require, tenant_field
from stepward_infra.cdk.pins import VERSION_FLAGS
from stepward_infra.cdk.quotas import Quotas
from stepward_infra.cdk.rights import Place, Rights, allow
from stepward_infra.cdk.sandbox import Sandbox
from stepward_infra.cdk.sources import FileSource, Folder, check_consumer, event_key
from stepward_infra.cdk.storage import Storage
from stepward_infra.compiler.build import Compiled, compile_project
from stepward_infra.deployments import DEPLOYMENT_OUTPUT, DEPLOYMENT_TAG, URL_OUTPUT


class Stepward(Construct):
    """Deploys the project at `root`: its API, state machines, Lambdas and storage.

    Args:
        auth: How callers are admitted. By default, by IAM.
        callbacks: Whether hooks get links that decide an approval, and the API has routes for them.
        self_approval: Whether whoever started a run may approve its calls.
        tools: Settings for the tools' Lambdas, by name.
        file_sources: Buckets that a run may be given files from, each alone or as `(bucket, "folder/")`.
        retention_days: Delete runs, and their archived ledgers, this long after they end. By default, never.
        deletion: Whether operators may delete ended runs. Without it, the API's role can delete no record.
        archive_lock: Object Lock for archived ledgers.
        topic: Is sent each approval request, with its link, and the alarms.
        alarm_topic: Is sent the alarms instead.
        runtime: By default, the version of the Python that runs the app.
        architecture: By default arm64, or x86_64 for a project with an `OnnxExtractor`.
        throttle: For the whole API. By default 100 requests a second, in bursts of 200.

    Raises:
        DefinitionError: The project does not compile, a proof is broken, the committed ASL is stale, or an option
            is wrong.

    Example:
        kit = Stepward(stack, "Agents", tools={"find_order": ToolProps(environment={"TABLE": table.table_name})})
        table.grant_read_data(kit.tool("find_order"))
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        root: str | os.PathLike[str] = ".",
        auth: JwtAuth | None = None,
        callbacks: bool = True,
        self_approval: bool = False,
        tools: Mapping[str, ToolProps] | None = None,
        file_sources: Sequence[FileSource] = (),
        retention_days: int | None = None,
        deletion: bool = False,
        archive_lock: s3.ObjectLockRetention | None = None,
        topic: sns.ITopic | None = None,
        alarm_topic: sns.ITopic | None = None,
        runtime: lambda_.Runtime | None = None,
        architecture: lambda_.Architecture | None = None,
        throttle: apigateway.ThrottleSettings | None = None,
        log_retention: logs.RetentionDays = logs.RetentionDays.THREE_MONTHS,
    ) -> None:
        super().__init__(scope, id)
        for flag in VERSION_FLAGS:
            self.node.set_context(flag, True)
        require(isinstance(auth, JwtAuth | None), "auth must be a JwtAuth, or None for IAM")
        require({type(callbacks), type(self_approval)} == {bool}, "callbacks and self_approval must be True or False")
        require(type(deletion) is bool, "deletion must be True or False")
        for option, given in (("topic", topic), ("alarm_topic", alarm_topic)):
            require(
                not (given and given.fifo), f"{option} is a FIFO topic, which alarms cannot use; pass a standard one"
            )
        self._folders = Folder.all_of(file_sources)
        self._compiled = compiled = _compile(Path(root))
        self._auth, self._tools = auth, dict(tools or {})
        for name, props in self._tools.items():
            _require_known("tool", name, compiled.tools)
            require(isinstance(props, ToolProps), f"tools[{name!r}] must be a ToolProps")
        self._principals: dict[str, dict[str, Any]] = {}
        self._queues: dict[str, dict[str, str | None]] = {}

        #: The `service` of its logs and metrics, and the value of its resources' tag.
        self.name = Names.unique_resource_name(self, max_length=64, separator="-", allowed_special_characters="-")
        Tags.of(self).add(DEPLOYMENT_TAG, self.name)
        self.storage = Storage(self, retention_days, archive_lock)
        self._rights = self._make_rights(retention=bool(retention_days), deletion=deletion)
        throttle = throttle or apigateway.ThrottleSettings(rate_limit=100, burst_limit=200)
        gateway = Gateway(self, self.name, auth, callbacks, throttle, log_retention)
        self.api, self.url = gateway.api, gateway.url

        usual = lambda_.Architecture.X86_64 if compiled.sentence_models else lambda_.Architecture.ARM_64
        architecture = architecture or usual
        self._lambdas = Lambdas(self, compiled, self._rights, runtime, architecture, log_retention)
        self._functions: dict[str, lambda_.Function] = {}
        self._add_tools()
        self._add_workers(callbacks, topic)
        self.machines = create_machines(self, compiled, self._functions, self._rights, log_retention)
        self._add_api(callbacks=callbacks, self_approval=self_approval, **(auth.settings() if auth else {}))
        self._add_sweeper(retention_days)
        gateway.route_to(self._functions["api"])

        monitoring = Monitoring(self, self.name, self.machines, self._functions, self.api, alarm_topic or topic)
        self.alarms, self.dashboard = monitoring.alarms, monitoring.dashboard
        self.node.add_validation(Quotas(self, self._functions))
        CfnOutput(self, URL_OUTPUT, value=self.url, description="The address of Stepward's API")
        found = json.dumps(self._settings("journal_table", "index_table", "bucket"))
        CfnOutput(self, DEPLOYMENT_OUTPUT, value=found, description="Read by `stepward versions`")

    def tool(self, name: str) -> lambda_.Function:
        """A tool's Lambda, to grant it what it needs: `table.grant_read_data(kit.tool("find_order"))`."""
        _require_known("tool", name, self._compiled.tools)
        require(
            not self._tools.get(name, ToolProps()).sandbox,
            f"the tool {name!r} is sandboxed, so it can be granted nothing; move what needs access to another tool",
        )
        return self._functions[f"tool:{name}"]

    def function(self, name: str) -> lambda_.Function:
        """One of the kit's Lambdas, such as "model" or "hooks", to grant what your code in it needs."""
        _require_known("function", name, KIT_FUNCTIONS)
        return self._functions[name]

    def grant(
        self, principal: iam.IGrantable, *rights: str, groups: Sequence[str] = (), tenant: str | None = None
    ) -> None:
        """Let an IAM role or user, or a Lambda's role, call the API with these rights, and approve for these groups.

        One that another stack defines needs a fixed name, unless its only right is "start". The right "signal",
        granted alone, admits to no other route. With a `tenant`, all of its rights, from any grant, hold only there.

        Example:
            kit.grant(finance_role, "approver", groups=["finance"])
        """
        require(self._auth is None, "kit.grant is for IAM; with JwtAuth, rights are the scopes stepward/<right>")
        for right in rights:
            _require_known("right", right, RIGHTS)
        require(not isinstance(groups, str), "kit.grant: groups must be a list")
        caller, confined = Caller(self, principal), tenant_field("kit.grant", tenant)
        if groups or confined or set(rights) - {"start"}:  # whoever is admitted has `start`
            granted = self._principals.setdefault(caller.arn(), {})
            only = granted.get("tenant", tenant)
            require(
                tenant in (None, only),
                f"kit.grant: this caller is of the tenant {only!r} already; give each tenant a role",
            )
            granted |= confined
            for key, values in (("rights", rights), ("groups", groups)):
                if values:
                    granted[key] = sorted({*granted.get(key, ()), *values})
            self._functions["api"].add_environment(*environment(principals=self._principals).popitem())
        if set(rights) == {"signal"} and not groups:
            paths = (re.sub(r"\{\w+\}", "*", path) for path in SIGNAL_PATHS)
            caller.admit(
                self.name, [self.api.arn_for_execute_api("POST", path, "$default") for path in paths], " signal"
            )
        else:
            caller.admit(self.name, [self.api.arn_for_execute_api()])

    def target(
        self,
        workflow: str,
        *,
        message: Any = None,
        context: Mapping[str, Any] | None = None,
        key: str | None = None,
        files: Sequence[Mapping[str, str]] = (),
        tenant: str | None = None,
        **options: Any,
    ) -> events.IRuleTarget:
        """An EventBridge target that starts one run for each event, however often that is delivered.

        Args:
            message: Text or JSON data, which may hold `EventField`s. By default, the event's `detail`.
            key: The business key: a path in the event's `detail`, such as "invoice.id", or text with `EventField`s.
            files: Each a `{"bucket": ..., "key": ...}` in `file_sources`. They may hold `EventField`s.
            tenant: Whose runs they are: a name, or an `EventField`.
            options: For `aws_events_targets.LambdaFunction`, such as `dead_letter_queue`.
        """
        _require_known("workflow", workflow, self.machines)
        named = all(isinstance(each, Mapping) and set(each) == {"bucket", "key"} for each in files)
        require(named, 'kit.target: files must be a list of {"bucket": ..., "key": ...}')
        require(self._folders or not files, "kit.target: files come from a bucket, so list it in file_sources")
        start = {
            "workflow": workflow,
            "message": events.EventField.from_path("$.detail") if message is None else message,
            "key": events.EventField.event_id,
            **({"context": dict(context)} if context else {}),
            **({"business_key": event_key(key)} if key is not None else {}),
            **({"files": [dict(each) for each in files]} if files else {}),
            **tenant_field("kit.target", tenant),
        }
        event = events.RuleTargetInput.from_object({"start": start})
        return targets.LambdaFunction(self._functions["api"], event=event, **options)

    def consume(
        self, queue: sqs.IQueue, workflow: str, *, key: str | None = None, tenant: str | None = None, **options: Any
    ) -> None:
        """Start a run for each message of a queue. Only those of a batch that start none are delivered again.

        Args:
            key: The business key: a path in a message's body, such as "invoice.id".
            tenant: Whose runs they are.
            options: For `SqsEventSource`, such as `batch_size`. By default `max_concurrency` is 10, so that a backlog
                leaves Lambdas for the runs that it starts.
        """
        _require_known("workflow", workflow, self.machines)
        check_consumer(self, queue, key)
        require(queue.queue_arn not in self._queues, f"kit.consume: {queue.node.path} already starts a workflow")
        require("report_batch_item_failures" not in options, "kit.consume: report_batch_item_failures is always on")
        self._queues[queue.queue_arn] = {"workflow": workflow, "key": key, **tenant_field("kit.consume", tenant)}
        api, options = self._functions["api"], {"max_concurrency": 10, **options}
        api.add_environment(*environment(queues=self._queues).popitem())
        api.add_event_source(event_sources.SqsEventSource(queue, report_batch_item_failures=True, **options))

    def _make_rights(self, *, retention: bool, deletion: bool) -> Rights:
        stack, storage = Stack.of(self), self.storage
        return Rights(
            self.name,
            Place(stack.partition, stack.region, stack.account),
            **{name: table.table_arn for name, table in storage.tables.items()},
            bucket=storage.bucket.bucket_arn,
            archive=storage.archive.bucket_arn,
            key=storage.key.key_arn,
            retention=retention,
            deletion=deletion,
        )

    def _settings(self, *names: str) -> dict[str, Any]:
        """The service's name, and the named parts of the storage: by default the tables and the bucket."""
        known = {f"{name}_table": table.table_name for name, table in self.storage.tables.items()}
        known["bucket"] = self.storage.bucket.bucket_name
        return {"service": self.name, **{name: known[name] for name in names or known}}

    def _add_tools(self) -> None:
        sandbox, settings = None, self._settings("grants_table", "bucket")
        for name in self._compiled.tools:
            props = self._tools.get(name, ToolProps())
            self._functions[f"tool:{name}"] = function = self._lambdas.tool(name, settings, props)
            if props.sandbox:
                sandbox = sandbox or Sandbox(self, self._rights, Stack.of(self).url_suffix)
                sandbox.attach(function)

    def _add_workers(self, callbacks: bool, topic: sns.ITopic | None) -> None:
        """The functions that state machines call. Each is there even if no workflow uses it now: an older run may."""
        functions, make, models = self._functions, self._lambdas.kit, self._compiled.models.values()
        proposing = self._settings("journal_table", "grants_table", "bucket")
        functions["model"] = self._lambdas.worker("model", proposing, partial(model_rights, models))
        for warning in model_warnings(self._compiled.models):
            Annotations.of(self).add_warning_v2("stepward:modelAccess", warning)
        functions["stage"] = self._lambdas.worker("stage", proposing | self._settings("vault_table"))
        if self.node.try_get_context(KEEP_APPENDING_ROLE) not in (False, "false"):
            self._lambdas.keep_appending_role(functions["stage"])
        functions["policy"] = make("policy", self._settings())
        reading = self._settings("journal_table", "index_table", "bucket")
        functions["wait"] = make("wait", reading)
        notices = {"api_url": self.url, "callbacks": callbacks, "topic_arn": topic.topic_arn if topic else None}
        functions["hooks"] = make("hooks", {**reading, **notices, "archive_bucket": self.storage.archive.bucket_name})
        if topic:
            topic.grant_publish(functions["hooks"])

    def _add_api(self, **options: Any) -> None:
        stage, arns = self._functions["stage"], self._machine_arns()
        settings = self._settings() | options | {"key_id": self.storage.key.key_id, "machines": arns}
        settings["stage_function"] = stage.current_version.function_arn
        rights = [invoking(stage), invoking(self._functions["policy"]), allow("states:StartExecution", *arns.values())]
        if self._rights.deletion:
            settings |= {"deletion": True, "archive_bucket": self.storage.archive.bucket_name}
        settings["file_sources"] = [folder.setting for folder in self._folders] or None
        rights += [statement for folder in self._folders for statement in folder.reading()]
        self._functions["api"] = self._lambdas.kit("api", settings, rights)

    def _add_sweeper(self, retention_days: int | None) -> None:
        hooks = self._functions["hooks"]
        settings = self._settings() | {"machines": self._machine_arns(), "retention_days": retention_days}
        settings["hooks_function"] = hooks.current_version.function_arn
        self._functions["sweeper"] = sweeper = self._lambdas.kit("sweeper", settings, [invoking(hooks)])
        schedule = events.Schedule.rate(Duration.minutes(5))
        events.Rule(self, "Sweep", schedule=schedule, targets=[targets.LambdaFunction(sweeper)])

    def _machine_arns(self) -> dict[str, str]:
        return {name: machine.state_machine_arn for name, machine in self.machines.items()}


def _compile(root: Path) -> Compiled:
    with redirect_stdout(sys.stderr):  # `cdk synth` prints the template there
        compiled = compile_project(root)
    stale = ", ".join(path.relative_to(compiled.root).as_posix() for path in compiled.stale())
    require(not stale, f"{stale}: this is not what the source compiles to; run `stepward compile`, and commit it")
    require_models(compiled)
    return compiled


def _require_known(kind: str, name: str, known: Collection[str]) -> None:
    fix = suggest(str(name), known, f"choose from {', '.join(known)}" if known else "the project has none")
    require(name in known, f"there is no {kind} {name!r}; {fix}")
