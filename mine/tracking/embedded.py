"""The embedded SQLite store, made so that neither a race nor a kill can leave half of one."""

import os
import uuid
from pathlib import Path

from mine import locks

_SECONDS_TO_BUILD = 600


def artifact_root(database: Path) -> str:
    return (database.resolve().parent / "artifacts").as_uri()


def ensure_store(database: Path) -> None:
    """Build the store under another name, and give it its own once it is whole."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore  # slow, and a server's clients never need it

    if database.exists():
        return
    database.parent.mkdir(parents=True, exist_ok=True)
    lock = locks.acquire(Path(f"{database}.lock"), _SECONDS_TO_BUILD)
    draft = database.with_name(f".{uuid.uuid4().hex}.db")
    try:
        if database.exists():
            return
        SqlAlchemyStore(f"sqlite:///{draft}", artifact_root(database)).engine.dispose()
        os.link(draft, database)  # unlike a rename, it never replaces a store that another machine just made
    except FileExistsError:
        pass
    except OSError:  # a file system without hard links
        draft.rename(database)
    finally:
        draft.unlink(missing_ok=True)
        lock.release()
