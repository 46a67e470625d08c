"""Each system as the benchmark holds it: in processes of its own, paused before a call of the model."""

import json
import os
import queue
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from endpoint import Endpoint

from stepward.storage.journal import Journal
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.lambdas import Invocation, current
from stepward_infra.local.run import LocalRun

HERE = Path(__file__).resolve().parent
REPO = HERE.parents[1]
PEERS_PYTHON = REPO / ".tools/peers/bin/python"


def environment(**more: str) -> dict[str, str]:
    """Nothing is inherited, so no process finds an account, a proxy or a tracing service. Bytecode is kept."""
    return {
        "PYTHONPYCACHEPREFIX": str(REPO / ".tools/peers/bytecode"),
        "PYTHONUNBUFFERED": "1",
        "PYTHONWARNINGS": "ignore::DeprecationWarning",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "LANGSMITH_TRACING": "false",
        "OTEL_SDK_DISABLED": "true",
        **more,
    }


class Process:
    """A script of systems/. It answers on a pipe of its own, since Stepward's handlers log to standard output."""

    def __init__(self, endpoint: Endpoint, key: str, python: str | Path, command: str, **variables: str) -> None:
        script, *arguments = command.split()
        read, write = os.pipe()
        variables |= {"AWS_ENDPOINT_URL": endpoint.url, "AWS_ACCESS_KEY_ID": key, "BENCH_ANSWERS": str(write)}
        self._command, self._answers, self._lock = command, os.fdopen(read), threading.Lock()
        self._child = subprocess.Popen(
            [python, HERE / "systems" / script, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=environment(**variables),
            pass_fds=[write],
            text=True,
        )
        os.close(write)
        self.first = self._answer()

    def ask(self, order: str, argument=None):
        with self._lock:
            print(json.dumps([order, argument]), file=self._child.stdin, flush=True)
            return self._answer()

    def _answer(self):
        if not (line := self._answers.readline()):
            raise RuntimeError(f"{self._command} has ended early")
        return json.loads(line)

    def close(self) -> None:
        self._child.kill()
        self._child.communicate()
        self._answers.close()


class System:
    processes: dict[str, Process]

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._key = endpoint, os.urandom(8).hex()

    def usage(self) -> Counter[str]:
        return self._endpoint.settled(self._key)

    def pace(self, seconds: float) -> None:
        for process in self.processes.values():
            process.ask("pace", {"seconds": seconds})

    def stats(self) -> dict[str, dict[str, float]]:
        """For each process: the CPU time of all its threads since it began, and its peak resident memory."""
        return {name: process.ask("stats") for name, process in self.processes.items()}

    def close(self) -> None:
        for process in self.processes.values():
            process.close()


class Peer(System):
    def __init__(self, endpoint: Endpoint, command: str) -> None:
        super().__init__(endpoint)
        self._process = Process(endpoint, self._key, PEERS_PYTHON, command)
        self.processes = {"": self._process}

    def run_to(self, turn: int) -> None:
        self._process.ask("go", turn)

    def requests_to_load(self) -> int | None:
        """None if there is nothing in storage to load."""
        before = self.usage()
        found = self._process.ask("load")
        return _requests(self.usage() - before) if found else None


class Stepward(System):
    """The local cloud runs both state machines, and each Lambda that they invoke is a process with the real handler."""

    def __init__(self, endpoint: Endpoint, cloud: LocalCloud) -> None:
        super().__init__(endpoint)
        settings = {**asdict(cloud.deployment.settings), "tool": "functions.tools.keys:fetch"}
        variables = {f"STEPWARD_{k.upper()}": v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
        variables |= {"AWS_LAMBDA_FUNCTION_NAME": "bench", "PYTHONPATH": str(cloud.root)}
        self._cloud, self._run_id, self._turn, self._until = cloud, "", 0, 0
        self._paused, self._go = queue.SimpleQueue(), queue.SimpleQueue()
        self.processes = {}
        for function in ("model", "policy", "tool:fetch", "api"):
            name = function.partition(":")[0]
            self.processes[name] = Process(
                endpoint, self._key, sys.executable, f"stepward_lambda.py {name}", **variables
            )
            cloud.lambdas.functions[cloud.deployment.arn(function)].warm[:] = [self._container(name)]

    def _container(self, name: str):
        def invoke(event, _context):
            if name == "model":
                if self._turn == self._until:
                    self._paused.put(None)
                    self._until = self._go.get()
                self._turn += 1
            if self._until is None:
                raise SystemExit
            return self.processes[name].ask("invoke", event)

        return invoke

    def run_to(self, turn: int) -> None:
        if self._run_id:
            self._go.put(turn)
        else:
            self._until = turn
            self._run_id = self._cloud.client().start("looping", "Hello")["run_id"]
        self._paused.get(timeout=120)

    def usage(self) -> Counter[str]:
        counted = LocalRun(self._cloud, {"run_id": self._run_id}).usage
        kinds = ("transitions", "express_executions", "lambda_invocations")
        return super().usage() + Counter({name: counted[name] for name in kinds})

    def poll(self) -> None:
        """Have the API do what it does for a client that follows the run."""
        self._cloud.client().get(self._run_id)

    def requests_to_load(self) -> int:
        token = current.set(cold := Invocation("policy", {}, self._run_id, polling=False))
        Journal(self._cloud.aws).load(self._run_id)
        current.reset(token)
        return _requests(cold.usage)

    def close(self) -> None:
        """The model never finishes, so its execution is stopped. The local cloud gets its own handlers back."""
        client = self._cloud.aws.client("stepfunctions")
        machine = self._cloud.deployment.settings.machines["looping"]
        for execution in client.list_executions(stateMachineArn=machine, statusFilter="RUNNING")["executions"]:
            client.stop_execution(executionArn=execution["executionArn"])
        for child in self._cloud.children.of_run[self._run_id]:
            if child.is_running:  # it would outlive its parent, and ask the model again
                child.end("ABORTED")
        self._cloud.cool()
        self._go.put(None)
        super().close()


def _requests(usage: Counter[str]) -> int:
    return usage["dynamodb_requests"] + usage["s3_requests"]
