import pytest

from tests import tiny_models
from tests.command import run as run


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    pytest.importorskip("sentence_transformers")
    return tiny_models.build(tmp_path_factory.mktemp("models"))


@pytest.fixture(params=["multi", "single"])
def model(request, models):
    return models[request.param]
