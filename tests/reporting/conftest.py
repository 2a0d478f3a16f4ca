import shutil

import pytest

from mine.reporting import courier


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from mine.reporting.embedded import ensure_store

    database = tmp_path_factory.mktemp("store") / "mlflow.db"
    ensure_store(database)
    return database


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder, and no relay left running afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MINE_OFFLINE", raising=False)
    monkeypatch.setattr(courier, "_COURIERS", {})
    yield tmp_path
    for each in courier._COURIERS.values():
        each._dismiss()


@pytest.fixture
def embedded(here, empty_store):
    """The URI of the current folder's store, which is ready-made to save time."""
    (here / "mlruns").mkdir()
    return f"sqlite:///{shutil.copy(empty_store, here / 'mlruns')}"
