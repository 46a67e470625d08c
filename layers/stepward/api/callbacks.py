"""Callback links: whoever holds one decides its approval. A GET never does."""

from stepward.api import bodies
from stepward.api.outcomes import HOLDER
from stepward.api.resolver import Reply, Resolver, reply
from stepward.api.steering import Steering
from stepward.engine.approvals import find_open
from stepward.errors import NotFound
from stepward.formats import Json
from stepward.storage.index import Index
from stepward.views.approval import approval_view
from stepward.views.sizes import fit_approval

#: Enough for any arguments. Its page, in HTML, is larger.
_SHOWN_BYTES = 2_000_000


def add_callback_routes(app: Resolver, steering: Steering) -> None:
    aws, journal, outcomes = steering.aws, steering.runs.journal, steering.reader.outcomes

    def find(token: str) -> Json:
        link = Index(aws).callback(token) if aws.settings.callbacks else None
        if link is None:
            raise NotFound("not_found", "this link is not one of ours")
        return link

    @app.endpoint("GET", "/callbacks/<token>", "Approval")
    def show_callback(token: str) -> Reply:
        """Show the call that a link would decide. A browser gets a page with buttons."""
        link = find(token)
        run = journal.load(link["run_id"])
        with outcomes.explaining(HOLDER, run.run_id, link["approval_id"]):
            _, call = find_open(run, link["approval_id"], aws.now())
        return reply(fit_approval(approval_view(run, call), _SHOWN_BYTES))

    @app.endpoint("POST", "/callbacks/<token>", "Decided")
    def decide_callback(token: str, body: bodies.CallbackDecision) -> Reply:
        """Approve or deny by a link. The answer says what became of the call, and nothing else about the run."""
        approval_id = find(token)["approval_id"]
        steering.decide(HOLDER, approval_id, bodies.Decision(decision=body.decision, comment=body.comment))
        outcome = outcomes.of_approval(HOLDER, approval_id)
        return reply({"approval_id": approval_id, "decision": body.decision, "outcome": outcome})
