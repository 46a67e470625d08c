"""On AWS, every thread of a Lambda's process is that Lambda's. Here the process is shared with the user's own tests."""

import threading

from stepward.tools import serving

_start = threading.Thread.start


def _start_as_its_parent(thread: threading.Thread) -> None:
    if serving.get():
        run = thread.run

        def served() -> None:
            serving.set(True)
            run()

        vars(thread)["run"] = served
    _start(thread)


def inherit_serving() -> None:
    """From now on, a thread that a Lambda's code starts cannot call a guarded tool either. Others are left alone."""
    threading.Thread.start = _start_as_its_parent  # type: ignore[method-assign, assignment]
