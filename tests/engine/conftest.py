import sys

import pytest

from support.bench import BENCHES, Bench


@pytest.fixture(scope="module")
def bench(request, tmp_path_factory):
    """The engine alone, on the module's `PROJECT`."""
    name = request.module.__name__
    if name not in BENCHES:
        BENCHES[name] = Bench(tmp_path_factory.mktemp("project"), **request.module.PROJECT)
    BENCHES[name].shapes.clear()
    with pytest.MonkeyPatch.context() as patch:
        for module in BENCHES[name].shared.items():  # policy imports the types that a shape names
            patch.setitem(sys.modules, *module)
        yield BENCHES[name]
