import functools

import pytest

from tests.helpers.certificates import make_pairs
from tests.helpers.lab import Engine, Lab
from tests.models import real, scripted


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Gives the file of a scripted model: models("hybrid", retokenizes=False)."""

    @functools.cache
    def model(kind, **options):
        return scripted.write(tmp_path_factory.mktemp("model") / f"{kind}.gguf", kind, **options)

    return model


@pytest.fixture(scope="session")
def real_model():
    try:
        return real.fetch()
    except real.ModelUnavailableError as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def reference(tmp_path_factory, models):
    """Gives an engine that no proxy touches, for a kind of scripted model or a model's file."""
    engines = {}

    def engine(model):
        path = models(model) if isinstance(model, str) else model
        if path not in engines:
            engines[path] = Engine(tmp_path_factory.mktemp("reference"), path)
            engines[path].start()
        return engines[path]

    yield engine
    for started in engines.values():
        started.kill()


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    return make_pairs(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def lab(tmp_path, models):
    lab = Lab(tmp_path, models)
    yield lab
    lab.close()
