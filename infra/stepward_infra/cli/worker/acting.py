"""Carries out each check that a run asks of its worker, reports the result, and says what came of the move."""

import sys
from itertools import islice
from typing import NoReturn

import typer

from stepward.client import ApiError
from stepward.errors import Refusal
from stepward.formats import Json, View
from stepward.journal.facts import MoveEnded
from stepward.ledger import facts_of
from stepward.values.visible import safe
from stepward_infra.cli import display, node_text
from stepward_infra.cli.connection import Connection


class Worker:
    """Acts as a run's worker for one command."""

    def __init__(self, api: Connection, run: View, allow_commands: bool, yes: bool) -> None:
        self.api, self.run, self.allow_commands, self.yes = api, run, allow_commands, yes
        self.results: list[Json] = []
        self.ended: MoveEnded | None = None
        self._seen = run["seq"]
        self._can_ask = sys.stdin.isatty() and not api.as_json

    def require_consent(self, checks: list[Json]) -> None:
        """Before the move is asked for, so that a missing option costs no attempt."""
        commands = [] if self.allow_commands else [check for check in checks if check["evidence"] == "reported"]
        to_confirm = [] if self.yes else [check for check in checks if check["confirm"]]
        if not commands and all(map(self._confirmed, to_confirm)):
            return
        pending = [*commands, *to_confirm]
        listed = "".join(f"\n  {node_text.check_line(check)}" for check in pending)
        message = f"nothing was done: if you agree to these, pass{node_text.flags_for(pending)}{listed}"
        display.fail(Refusal(409, "consent_needed", message), 3, self.api.as_json)

    def _confirmed(self, check: Json) -> bool:
        items = check.get("items") or [check["text"]]
        return self.yes or (self._can_ask and all(typer.confirm(safe(item), err=True) for item in items))

    def follow(self, run: View) -> None:
        """Go on until the run waits for something that this command may not do, or for nothing."""
        from stepward_infra.cli.worker.machine import carry_out  # the detectors are slow to import

        while True:
            while run["status"] == "running":
                run = self.api.client.wait(run["run_id"])
            self._catch_up(run)
            check = run["node"]["awaiting"]
            if check is None or (self.ended and run["node"]["move"]):  # any later move is someone else's
                return
            if not (self._confirmed(check) if check["confirm"] else self.allow_commands):
                return
            self._require_worker()
            passed, detail = (True, "") if check["confirm"] else carry_out(check, run)
            run = self.api.client.report(run["run_id"], check["ask"], passed=passed, detail=detail)

    def _require_worker(self) -> None:
        """A worker can add commands, which must not run on anyone else's machine.

        The API refuses an empty report from anyone but the worker, and tells the worker `not_awaited`.
        """
        try:
            self.api.client.report(self.run["run_id"], "", passed=False)
        except ApiError as error:
            if error.code != "not_awaited":
                raise

    def _catch_up(self, run: View) -> None:
        records = list(islice(self.api.client.events(run["run_id"], self._seen), run["seq"] - self._seen))
        self.run, self._seen = run, run["seq"]
        for fact in (fact for record in records for fact in facts_of(record)):
            if fact["type"] == "checked":
                self.results.append({key: value for key, value in fact.items() if key != "type"})
                self._say(node_text.result_line(fact))
            elif fact["type"] == "move_ended" and not self.ended:
                self.ended = fact
                self._say(f"{'moved' if fact['passed'] else 'BLOCKED'}  {fact['from']} -> {fact['to']}")
            elif fact["type"] == "moved" and fact["edge"] != "to":
                self._say(f"took {fact['edge']} to {fact['to']}")

    def _say(self, line: str) -> None:
        if not self.api.as_json:
            print(line, flush=True)

    def finish(self) -> NoReturn:
        run, blocked = self.run, bool(self.ended and not self.ended["passed"])
        if self.api.as_json:
            display.print_json({**run, "moved": bool(self.ended) and not blocked, "checks": self.results})
        else:
            print()
            display.print_run(run, conversation=False)
        if run["status"] not in ("paused", "completed"):
            raise typer.Exit(1)
        if blocked or run["paused_for"] not in (None, "worker") or run["node"]["awaiting"]:
            raise typer.Exit(3)
        raise typer.Exit(int(any(each["blocking"] and not each["passed"] for each in self.results)))
