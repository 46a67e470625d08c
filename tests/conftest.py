import gc
from contextlib import ExitStack

import pytest

from support.projects import write_project

# moto's modules are a great many objects that never become garbage, and the collector would search them all the time.
gc.set_threshold(100_000)

#: Long files go first, or one worker would still be on one of them when the other has nothing left.
_LONG = (
    "cdk/test_construct.py",
    "durability/test_chaos.py",
    "durability/test_races.py",
    "durability/test_interleavings.py",
    "agent/test_cost.py",
    "invariants/test_oracle.py",
    "durability/test_children.py",
    "docs/test_manual.py",
    "runbooks/test_templates.py",
    "released/test_released.py",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.as_posix().endswith(_LONG))


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()


@pytest.fixture(scope="module")
def fixed_examples():
    """Hypothesis also draws the constants of whichever modules are loaded, so a seed alone fixes no example."""
    from hypothesis.internal.conjecture.providers import HypothesisProvider

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None)
        yield


@pytest.fixture
def launch(tmp_path):
    """`launch(flow=..., tools=..., policy=...)` writes a project and opens a local cloud on it."""
    from stepward_infra.local.cloud import LocalCloud

    with ExitStack() as stack:

        def opened(settings=None, **sources):
            return stack.enter_context(LocalCloud(write_project(tmp_path, **sources), timeout=120, **settings or {}))

        yield opened


@pytest.fixture(scope="module")
def _module_cloud(request, tmp_path_factory):
    from stepward_infra.local.cloud import LocalCloud

    project = request.module.PROJECT
    root = write_project(tmp_path_factory.mktemp("project"), **project) if isinstance(project, dict) else project
    with LocalCloud(root, timeout=120) as cloud:
        yield cloud


@pytest.fixture
def shared(_module_cloud):
    """One local cloud for a whole module, on its `PROJECT`. Such a module cannot use `launch` too."""
    _module_cloud.faults.reset()
    for seen in (_module_cloud.world.calls, _module_cloud.events, _module_cloud.lambdas.logs, _module_cloud.backoffs):
        seen.clear()
    return _module_cloud
