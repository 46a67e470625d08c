"""Callback links: whoever holds one decides its approval. A GET never does."""

from stepward.api import bodies
from stepward.api.callers import Caller
from stepward.api.resolver import Reply, Resolver, reply
from stepward.api.steering import Steering
from stepward.engine.approvals import find_open
from stepward.errors import NotFound
from stepward.formats import Json
from stepward.storage.index import Index
from stepward.views.run import approval_view
from stepward.views.sizes import fit_approval

#: Enough for any arguments. Its page, in HTML, is larger.
_SHOWN_BYTES = 2_000_000
_HOLDER = Caller("callback", frozenset({"approver"}))


def add_callback_routes(app: Resolver, steering: Steering) -> None:
    aws, journal = steering.aws, steering.runs.journal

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
        return reply(fit_approval(approval_view(run, find_open(run, link["approval_id"], aws.now())[1]), _SHOWN_BYTES))

    @app.endpoint("POST", "/callbacks/<token>", "Decided")
    def decide_callback(token: str, body: bodies.CallbackDecision) -> Reply:
        """Approve or deny by a link. The answer tells its holder nothing else about the run."""
        approval_id = find(token)["approval_id"]
        steering.decide(_HOLDER, approval_id, body.decision, body.comment)
        return reply({"approval_id": approval_id, "decision": body.decision})
