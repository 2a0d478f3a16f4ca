import shutil

import pytest

from mine.tracking import uploader


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from mine.tracking.embedded import ensure_store

    database = tmp_path_factory.mktemp("store") / "mlflow.db"
    ensure_store(database)
    return database


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder, and no upload process left running afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MINE_OFFLINE", raising=False)
    monkeypatch.setattr(uploader, "_UPLOADERS", {})
    yield tmp_path
    for each in uploader._UPLOADERS.values():
        each.connection.close()


@pytest.fixture
def embedded(here, empty_store):
    """The URI of the current folder's store, which is ready-made to save time."""
    (here / "mlruns").mkdir()
    return f"sqlite:///{shutil.copy(empty_store, here / 'mlruns')}"


@pytest.fixture
def writer(embedded, monkeypatch):
    """Jobs write their records offline, and this sends them."""
    from mine.tracking.mlflow_writer import MlflowWriter

    monkeypatch.setenv("MINE_OFFLINE", "1")
    return MlflowWriter(embedded)
