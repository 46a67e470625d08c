"""The Lambdas. Each module's `handler` is an entry point: it loads the run, asks the engine, and stores the answer."""

from stepward.handlers import startup

startup.begin()
