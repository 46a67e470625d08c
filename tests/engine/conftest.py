import pytest

from support.bench import Bench


@pytest.fixture(scope="module")
def bench(request, tmp_path_factory):
    """The engine alone, on the module's `PROJECT`."""
    return Bench(tmp_path_factory.mktemp("project"), **request.module.PROJECT)
