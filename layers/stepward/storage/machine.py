"""Starting and waking a run's Step Functions execution. Both may be repeated freely."""

import json

from botocore.exceptions import ClientError

from stepward.journal.state import Lane, Run
from stepward.storage.aws import Aws, error_code
from stepward.storage.cursor import Cursor
from stepward.storage.index import Index

_CLOSED_TOKEN = ("TaskTimedOut", "InvalidToken", "TaskDoesNotExist")
#: With every retry taken, a history grows about ten times as fast as the estimate, and still stays under its limit.
_COUNTED_FROM, _COUNTED_EVERY = 2000, 250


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

    def uncounted(self, run: Run, lane: Lane) -> int:
        """The history events that the run's estimate lacks, such as those of retries.

        A long history is counted each time that the estimate has gone up by so much. The request has a low quota.
        """
        since = run.events - (lane.route["events"] if lane.route else 0)
        if run.events < _COUNTED_FROM or since // _COUNTED_EVERY >= run.events // _COUNTED_EVERY:
            return 0
        latest = {"maxResults": 1, "reverseOrder": True, "includeExecutionData": False}
        try:
            history = self._aws.client("stepfunctions").get_execution_history(executionArn=execution_arn(run), **latest)
        except ClientError:
            return 0
        return int(max((event["id"] for event in history["events"]), default=run.events)) - run.events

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
