"""The API Lambda: API Gateway's requests, the events of `kit.target`, and the batches of `kit.consume`."""

from stepward.api.callback_page import negotiated
from stepward.api.callbacks import add_callback_routes
from stepward.api.events import Events
from stepward.api.reading import Reader
from stepward.api.resolver import Resolver
from stepward.api.routes import (
    add_deletion_routes,
    add_family_routes,
    add_file_routes,
    add_key_routes,
    add_reading_routes,
    add_signal_routes,
    add_steering_routes,
)
from stepward.api.steering import Steering
from stepward.formats import Json
from stepward.handlers.base import Handler, entry_point
from stepward.storage.aws import Aws
from stepward.storage.runs import Runs

_ROUTES = (
    add_reading_routes,
    add_steering_routes,
    add_signal_routes,
    add_family_routes,
    add_deletion_routes,
    add_key_routes,
    add_callback_routes,
    add_file_routes,
)


class ApiHandler(Handler):
    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        runs = Runs(aws)
        steering = Steering(aws, runs, Reader(aws, runs))
        self._app, self._events = Resolver(aws.settings), Events(steering)
        for add_routes in _ROUTES:
            add_routes(self._app, steering)

    def handle(self, event: Json) -> Json:
        if "requestContext" in event:
            return negotiated(event, self._app.answer(event))
        return self._events.consume(event["Records"]) if "Records" in event else self._events.start(event["start"])


handler = entry_point(ApiHandler)
