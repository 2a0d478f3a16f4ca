from functools import cache

import pytest


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """From a kind of model to its folder, which no test may change."""
    from tests.backbones.models import save

    return cache(lambda kind: save(tmp_path_factory.mktemp(kind), kind))
