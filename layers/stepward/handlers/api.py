"""The API Lambda: API Gateway's requests, and the events of `kit.target`."""

from stepward.api import bodies
from stepward.api.callback_page import negotiated
from stepward.api.callbacks import add_callback_routes
from stepward.api.callers import Caller
from stepward.api.reading import Reader
from stepward.api.resolver import Resolver
from stepward.api.routes import add_family_routes, add_key_routes, add_reading_routes, add_steering_routes
from stepward.api.steering import Steering
from stepward.formats import Json, dumps
from stepward.handlers.base import Handler, entry_point
from stepward.storage.aws import Aws
from stepward.storage.runs import Runs

_ROUTES = (add_reading_routes, add_steering_routes, add_family_routes, add_key_routes, add_callback_routes)
_EVENTS = Caller("events.amazonaws.com", frozenset({"start", "context"}))


class ApiHandler(Handler):
    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        runs = Runs(aws)
        self._steering = Steering(aws, runs, Reader(aws, runs))
        self._app = Resolver(aws.settings)
        for add_routes in _ROUTES:
            add_routes(self._app, self._steering)

    def handle(self, event: Json) -> Json:
        if "requestContext" in event:
            return negotiated(event, self._app.answer(event))
        # Only those who may invoke this function can send one. EventBridge delivers at least once, hence the key.
        start = event["start"]
        message = start.get("message") if isinstance(start.get("message"), str | None) else dumps(start["message"])
        body = bodies.Start(workflow=start["workflow"], message=message, context=start.get("context"))
        key = f"{start['workflow']} {start['key']}" if start.get("key") else None
        return {"run_id": self._steering.start(_EVENTS, body, key)["run_id"]}


handler = entry_point(ApiHandler)
