"""Starting and waking a run's Step Functions execution. Both may be repeated freely."""

import json

from botocore.exceptions import ClientError

from stepward.journal.state import Run
from stepward.storage.aws import Aws, error_code
from stepward.storage.cursor import Cursor
from stepward.storage.index import Index

_CLOSED_TOKEN = ("TaskTimedOut", "InvalidToken", "TaskDoesNotExist")


class Machine:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._index = Index(aws)

    def start(self, run: Run) -> None:
        cursor = Cursor(run_id=run.run_id, epoch=run.epoch, step=0, resume=run.epoch > 1 or bool(run.parent_run_id))
        try:
            self._aws.client("stepfunctions").start_execution(
                stateMachineArn=run.machine, name=f"{run.run_id}-{run.epoch}", input=json.dumps(cursor)
            )
        except ClientError as error:
            if error_code(error) != "ExecutionAlreadyExists":
                raise

    def status(self, run: Run) -> str | None:
        """The execution's status, or None if it was never started."""
        try:
            return str(self._aws.client("stepfunctions").describe_execution(executionArn=execution_arn(run))["status"])
        except ClientError as error:
            if error_code(error) in ("ExecutionDoesNotExist", "StateMachineDoesNotExist"):
                return None
            raise

    def waits(self, run: Run) -> list[tuple[str, int, str, int]]:
        """The Wait Tasks that the journal says the machine is in, or on its way to."""
        lanes = (lane for lane in run.lanes.values() if lane.route and lane.route["route"] == "wait")
        return [(run.run_id, run.epoch, lane.branch, lane.step) for lane in lanes]

    def wake(self, waits: list[tuple[str, int, str, int]]) -> None:
        """Call it after the commit. A Wait that has stored no token yet will read the journal for itself."""
        for wait in waits:
            if token := self._index.task_token(*wait):
                self.send(token)

    def wake_if_due(self, run: Run) -> None:
        self.wake([wait for wait in self.waits(run) if run.last_input > wait[-1]])

    def send(self, token: str) -> None:
        try:
            self._aws.client("stepfunctions").send_task_success(taskToken=token, output="{}")
        except ClientError as error:
            if error_code(error) not in _CLOSED_TOKEN:
                raise


def execution_arn(run: Run) -> str:
    return f"{run.machine.replace(':stateMachine:', ':execution:', 1)}:{run.run_id}-{run.epoch}"
