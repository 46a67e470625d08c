"""`LocalCloud`: a project, running on moto in this process."""

import json
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from stepward.api.business_keys import run_id_of
from stepward.api.callers import Caller
from stepward.api.idempotency import new_run_id
from stepward.client import Client, FileSource
from stepward.errors import FormatError
from stepward.formats import Json
from stepward.hooks import HookEvent
from stepward.settings import Settings
from stepward.storage.aws import Aws
from stepward.values.hints import suggest
from stepward_infra.compiler.build import Compiled, compile_project
from stepward_infra.local import output, threads
from stepward_infra.local.access import LocalAccess
from stepward_infra.local.boundary import Boundary
from stepward_infra.local.children import Children
from stepward_infra.local.deployment import deploy
from stepward_infra.local.faults import Faults
from stepward_infra.local.gateway import TENANT_CLAIM, http_event, http_response, with_optional_tenant
from stepward_infra.local.lambdas import Lambdas
from stepward_infra.local.moto_express import nesting
from stepward_infra.local.moto_patches import SharedClients, emulator
from stepward_infra.local.resources import create_resources
from stepward_infra.local.run import LocalRun
from stepward_infra.local.scenario import Scenario, ScenarioError, load_scenario
from stepward_infra.local.surroundings import set_up, sqs_event
from stepward_infra.local.timekeeper import Timekeeper
from stepward_infra.local.uploads import Uploads
from stepward_infra.local.world import World

ScenarioSource = Scenario | Mapping[str, Any] | str | Path


class LocalCloud:
    """A context manager; one can be open at a time. `settings` are fields of `stepward.settings.Settings`.

    With `aws_profile`, the model adapters call AWS as that profile. Nothing else does.

    Example:
        with LocalCloud(".") as cloud:
            run = cloud.run("events/scenarios/refund.yaml")
    """

    def __init__(
        self,
        root: str | Path = ".",
        *,
        skip_sleeps: bool = True,
        timeout: float = 600,
        aws_profile: str | None = None,
        **settings: Any,
    ) -> None:
        self.root = Path(root).resolve()
        self.timeout = timeout
        self.faults = Faults()
        #: The retry intervals that the state machines asked for. They are not slept.
        self.backoffs: list[float] = []
        self.time = Timekeeper(skip_sleeps)
        self.time.lambdas = self.lambdas = Lambdas(self.faults, self.time.finished)
        self.time.children = self.children = Children(self.faults, self.time.skip)
        self.world = World(lambda run_id: self.time.load(run_id).root, LocalAccess(aws_profile))
        self.uploads = Uploads(self.time.now)
        local = Settings(service="local", api_url="http://127.0.0.1", tenant_claim=TENANT_CLAIM, deletion=True)
        self._settings = replace(local, **settings)
        self._stack = ExitStack()
        self._version = 0

    def __enter__(self) -> Self:
        self._stack.enter_context(self._opened())
        return self

    def __exit__(self, *_error: object) -> None:
        self._stack.close()

    @contextmanager
    def _opened(self) -> Iterator[None]:
        threads.inherit_serving()
        boundary = Boundary(self.lambdas, self.faults, self.time.token_used)
        mocked = emulator(boundary, self.lambdas.invoke, self.backoffs, nesting(self.children))
        with mocked, tempfile.TemporaryDirectory() as folder:
            self._folder, self._settings = Path(folder), create_resources(self._settings)
            self.time.aws = self.aws = Aws(self._settings, session=SharedClients(), clock=self.time.now)
            try:
                # Before the project is imported, so that its modules find the tables and variables that `setup` makes.
                with output.captured(self.lambdas.logs):
                    self._settings = set_up(self.root, self._settings)
                self.deploy()
                yield
            finally:
                self._stop()

    def _stop(self) -> None:
        """No thread of ours may outlive the emulator."""
        self.time.closed = True
        client = self.aws.client("stepfunctions")
        for machine in client.list_state_machines(maxResults=1000)["stateMachines"]:
            pages = client.get_paginator("list_executions").paginate(stateMachineArn=machine["stateMachineArn"])
            for arn in pages.search("executions[?status=='RUNNING'].executionArn"):
                with suppress(Exception):
                    client.stop_execution(executionArn=arn)
        self.children.end_all()
        with self.lambdas.changed:
            for invocation in self.lambdas.running:
                invocation.dead = True
        self.lambdas.release_stalled()
        with self.lambdas.changed:
            self.lambdas.changed.wait_for(lambda: not self.lambdas.running, 5)
        output.restore()

    def deploy(self) -> Compiled:
        """Deploy the project as its files are now. Open runs finish on the versions that they began with."""
        self._version += 1
        with output.captured(self.lambdas.logs):
            compiled, folder = compile_project(self.root), self._folder / str(self._version)
            self.world.access.hide_keys(compiled.models.values())
            self.deployment = deploy(
                compiled, self._version, self._settings, folder, self.lambdas, self.world, self.time.now
            )
        return compiled

    def invoke(self, function: str, event: Json) -> Any:
        """Invoke one of the Lambdas, such as "api" or "tool:find_order"."""
        return self.aws.invoke(self.deployment.arn(function), self._authorised(event))

    def http(self, method: str, target: str, headers: dict[str, str], body: bytes) -> tuple[int, dict[str, str], bytes]:
        event = self._authorised(http_event(method, target, headers, body, self._groups_asked_for))
        answer = http_response(*self.lambdas.invoke(self.deployment.arn("api"), json.dumps(event).encode()))
        self.uploads.note(method, target, answer)
        return answer

    def _authorised(self, event: Json) -> Json:
        return with_optional_tenant(event) if self._settings.tenant_claim == TENANT_CLAIM else event

    def enqueue(self, queue: str, *bodies: Mapping[str, Any] | str) -> list[Mapping[str, Any] | str]:
        """Deliver one batch from a queue that the kit consumes. Returns the bodies that SQS would deliver again."""
        event = sqs_event(self._settings, queue, bodies)
        payload, crashed = self.lambdas.invoke(self.deployment.arn("api"), json.dumps(event).encode())
        if crashed:
            return list(bodies)
        failed = {each["itemIdentifier"] for each in json.loads(payload)["batchItemFailures"]}
        return [body for body, sent in zip(bodies, event["Records"], strict=True) if sent["messageId"] in failed]

    def _groups_asked_for(self, path: str) -> list[str]:
        try:
            lanes = self.time.load(path.rpartition("/")[2].partition("-")[0][:64] or "-").lanes.values()
        except FormatError:  # the API will say so
            return []
        needs = (need for lane in lanes for call in lane.open_approvals() for need in call["approval"]["needs"])
        return [need["group"] for need in needs if need["group"]]

    def client(
        self,
        principal: str | None = None,
        *,
        rights: list[str] | None = None,
        groups: list[str] | None = None,
        claims: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Client:
        """A client of the API. By default it has every right, is in every group, and is confined to no `tenant`."""
        headers = {} if rights is None else {"X-Stepward-Rights": ",".join(rights)}
        for name in set(claims or ()) - set(self._settings.claims):
            raise ScenarioError(f"claims: the kit keeps no claim {name!r}; name it in the CLAIMS of infra/local.py")
        if groups is not None:  # as a claim, since a group's name may hold commas
            claims = {**(claims or {}), "cognito:groups": groups}
        headers |= {"X-Stepward-Claims": json.dumps(claims)} if claims else {}
        return Client(
            self._settings.api_url,
            principal=principal,
            headers=headers,
            transport=lambda *request: self.http(*request)[::2],
            storage=lambda _method, _url, *form: self.uploads.receive(*form)[::2],
            **options,
        )

    def scenario(self, source: ScenarioSource) -> Scenario:
        """Load a scenario, and check its names against the project."""
        if isinstance(source, str | Path) and (self.root / source).exists():
            source = self.root / source
        scenario, compiled = load_scenario(source), self.deployment.compiled
        manifest = compiled.manifests.get(scenario.workflow)
        if manifest is None:
            fix = suggest(scenario.workflow, compiled.manifests, f"the project has {', '.join(compiled.manifests)}")
            raise ScenarioError(f"workflow: there is no workflow {scenario.workflow!r}; {fix}")
        stages = [
            name
            for each in manifest.graph.stages
            for b in (each, *each.branches)
            for name in (b.name, f"{each.name}.{b.name}")
        ]
        scripted = scenario.model if isinstance(scenario.model, Mapping) else ()
        for field, kind, names, known in (
            ("tools", "tool", scenario.tools, compiled.tools),
            ("model", "stage", scripted, stages),
        ):
            for name in set(names) - set(known):
                raise ScenarioError(
                    f"{field}.{name}: there is no such {kind}; {suggest(name, list(known), 'remove it')}"
                )
        signals = sorted({name for stage in manifest.graph.stages for name in stage.signals})
        for name in {each.name for each in scenario.signals if each.name} - set(signals):
            raise ScenarioError(f"signals: no stage waits for {name!r}; {suggest(name, signals, 'remove it')}")
        return scenario

    def located(self, files: Sequence[FileSource]) -> list[FileSource]:
        """A relative path begins at the project's root."""
        if not isinstance(files, list | tuple):
            raise ScenarioError("files: give a list, even of one file")
        return [each if isinstance(each, Mapping) else self.root / each for each in files]

    def start(self, source: ScenarioSource) -> LocalRun:
        """Start a scenario's run, and return at once. Its replies and approvals are not played."""
        scenario, key = self.scenario(source), secrets.token_hex(16)
        owner = Caller(scenario.principal, tenant=scenario.tenant or "")
        run_id = (
            run_id_of(scenario.workflow, scenario.key, owner.tenant)
            if scenario.key
            else new_run_id(owner.identity, key)
        )
        if not (scenario.key and self.time.load(run_id).exists):  # a repeat leaves the run its own script
            self.world.scenarios[run_id] = scenario
        options: Json = {
            "context": scenario.context or None,
            "breakpoints": scenario.breakpoints,
            "idempotency_key": key,
            "key": scenario.key,
            "files": self.located(scenario.files),
        }
        client = self.client(scenario.principal, tenant=scenario.tenant, claims=scenario.claims)
        view = client.start(scenario.workflow, scenario.message, **options)
        return LocalRun(self, view, scenario)

    def run(self, source: ScenarioSource) -> LocalRun:
        """Play a scenario until its run ends, or waits for something that the scenario does not give.

        Raises:
            AssertionError: The run does not meet the scenario's `expect`.
        """
        run = self.start(source).play()
        if unmet := run.unmet:
            raise AssertionError("\n".join(unmet))
        return run

    def attach(self, run_id: str) -> LocalRun:
        """A run that was started some other way, once it is at rest."""
        return LocalRun(self, self.client().get(run_id)).wait()

    def find(self, workflow: str, key: str, *, tenant: str | None = None) -> LocalRun | None:
        """The run with this business key, once it is at rest."""
        view = self.client(tenant=tenant).find(workflow, key)
        return LocalRun(self, view).wait() if view else None

    def calls(self, tool: str, run_id: str | None = None) -> list[dict[str, Any]]:
        """The arguments of each time that a tool's code was entered."""
        return [args for run, name, args in self.world.calls if name == tool and run_id in (None, run)]

    @property
    def events(self) -> list[HookEvent]:
        """What hooks have been told."""
        return self.world.events

    @property
    def logs(self) -> list[Json]:
        """Each line that a Lambda has printed. One that is not a JSON object is under "message"."""
        return [_parsed(line) for line in list(self.lambdas.logs)]

    def advance(self, seconds: float) -> None:
        """Move every Lambda's clock on. No waiting run is woken: `LocalRun.advance` does that."""
        self.time.offsets[""] += seconds

    def sweep(self) -> None:
        """Run the sweeper, as its schedule would five minutes from now."""
        self.advance(300)
        self.invoke("sweeper", {})

    def cool(self) -> None:
        """Drop every warm container."""
        for function in self.lambdas.functions.values():
            function.warm.clear()


def _parsed(line: str) -> Json:
    with suppress(ValueError):
        if isinstance(data := json.loads(line), dict):
            return data
    return {"message": line}
