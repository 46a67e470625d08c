"""Puts a compiled project on moto: a new version of each Lambda, and the state machines that call them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from stepward.handlers.api import ApiHandler
from stepward.handlers.base import Handler, names_in
from stepward.handlers.model import ModelHandler
from stepward.handlers.policy import PolicyHandler
from stepward.handlers.sweeper import SweeperHandler
from stepward.handlers.tool import ToolHandler
from stepward.handlers.wait import WaitHandler
from stepward.limits import LAMBDA_TIMEOUTS
from stepward.models.protocol import models_in
from stepward.settings import Settings
from stepward.storage.aws import Aws
from stepward_infra.compiler.build import Compiled
from stepward_infra.compiler.emit import EXPRESS, functions_of, placeholder
from stepward_infra.local.lambdas import Function, Lambdas
from stepward_infra.local.moto_patches import ACCOUNT, REGION, SharedClients
from stepward_infra.local.world import World


@dataclass(frozen=True)
class Deployment:
    compiled: Compiled
    version: int
    settings: Settings

    def arn(self, function: str) -> str:
        return f"arn:aws:lambda:{REGION}:{ACCOUNT}:function:{function.replace(':', '-')}:{self.version}"


def deploy(
    compiled: Compiled,
    version: int,
    settings: Settings,
    folder: Path,
    lambdas: Lambdas,
    world: World,
    clock: Callable[[], float],
) -> Deployment:
    folder.mkdir()
    for name, manifest in compiled.manifests.items():
        (folder / f"{name}.json").write_text(manifest.text, encoding="utf-8")
    arn = Deployment(compiled, version, settings).arn
    machines = {name: _machine_arn(name) for name in compiled.manifests}
    settings = replace(
        settings, manifests=str(folder), machines=machines, stage_function=arn("stage"), hooks_function=arn("hooks")
    )
    stages = [
        each
        for manifest in compiled.manifests.values()
        for stage in manifest.graph.stages
        for each in (stage, *stage.branches)
    ]

    def add(name: str, timeout: float, build: Callable[[Aws], Handler]) -> None:
        def container() -> Handler:
            return build(Aws(settings, session=SharedClients(), clock=clock))

        lambdas.functions[arn(name)] = Function(name, timeout, compiled.root, container)

    def model(aws: Aws) -> Handler:
        real = models_in(names_in("functions.model"))
        return ModelHandler(aws, world.models({stage.model for stage in stages}, real))

    def tool(name: str) -> Callable[[Aws], Handler]:
        source = compiled.tools[name]
        return lambda aws: ToolHandler(aws, world.tool(getattr(import_module(source.module), source.function)))

    builders: dict[str, Callable[[Aws], Handler]] = {
        "api": ApiHandler,
        "model": model,
        "stage": world.stage,
        "policy": PolicyHandler,
        "wait": WaitHandler,
        "hooks": world.hooks,
        "sweeper": SweeperHandler,
    }
    for name, build in builders.items():
        add(name, LAMBDA_TIMEOUTS[name], build)
    for name in {tool for stage in stages for tool in stage.tools}:
        add(f"tool:{name}", compiled.tools[name].info.timeout, tool(name))
    for name in machines:  # last, so that a Lambda which cannot start leaves the earlier deploy as it was
        _state_machines(name, compiled, version, arn)
    return Deployment(compiled, version, settings)


def _machine_arn(name: str) -> str:
    return f"arn:aws:states:{REGION}:{ACCOUNT}:stateMachine:{name}"


def _state_machines(name: str, compiled: Compiled, version: int, arn: Callable[[str], str]) -> None:
    """The Standard machine is updated. Each deploy has its own Express one, as it has its own Lambda versions."""
    names = {function: arn(function) for function in functions_of(compiled.manifests[name].graph)}
    if name in compiled.express:
        names[EXPRESS] = _state_machine(f"{name[:60]}-express-{version}", compiled.express[name], names, "EXPRESS")
    _state_machine(name, compiled.machines[name], names, "STANDARD")


def _state_machine(name: str, definition: str, arns: dict[str, str], kind: str) -> str:
    client, machine = SharedClients().client("stepfunctions"), _machine_arn(name)
    for function, arn in arns.items():
        definition = definition.replace(f"${{{placeholder(function)}}}", arn)
    if any(each["name"] == name for each in client.list_state_machines(maxResults=1000)["stateMachines"]):
        client.update_state_machine(stateMachineArn=machine, definition=definition)
    else:
        role = f"arn:aws:iam::{ACCOUNT}:role/machine"
        client.create_state_machine(name=name, definition=definition, roleArn=role, type=kind)
    return machine
