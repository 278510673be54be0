"""Creates MLflow's database, and keeps MLflow from migrating one. All of it runs inside a session."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from stability_audit.errors import StorageError
from stability_audit.files import atomically, writing_to


def sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return str(URL.create("sqlite", database=str(path.absolute())))


def sqlite_path(uri: str) -> Path | None:
    if not uri.startswith("sqlite:///"):
        return None
    from sqlalchemy import make_url

    url = make_url(uri)
    return None if url.query or url.database in (None, "", ":memory:") else Path(str(url.database)).absolute()


def prepare(uri: str, *, create: bool) -> None:
    """Refuse a database that MLflow would alter by opening it, which locks out the MLflow that made it."""
    import mlflow

    ours = f"MLflow {mlflow.__version__}"
    if (path := sqlite_path(uri)) and not path.exists():
        if not create:
            raise StorageError("there is no such database.")
        _create(path)
    revision, has_tables = _contents(uri)
    if revision == revisions()[0] or (create and not has_tables):
        return
    if revision is None:
        raise StorageError("it is no database of MLflow's, and was left as it is. Name another store.")
    elsewhere = "or serve it with that MLflow (mlflow server) and name the server in MLFLOW_TRACKING_URI"
    if revision not in revisions():
        raise StorageError(
            f"a newer version than {ours} made this database, and it was left as it is. Install that "
            f"version here, {elsewhere}."
        )
    raise StorageError(
        f"an older version than {ours} made this database and could not open it once migrated, so it was "
        f"left as it is. Install that version here, {elsewhere}. If nothing needs the older version, back "
        f"the database up and run: mlflow db upgrade {uri}"
    )


@cache
def revisions() -> list[str]:
    """The schemas that the installed MLflow knows, from its own back to the first."""
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    return [script.revision for script in ScriptDirectory(db_migrations.__path__[0]).walk_revisions()]


@cache
def empty_database() -> bytes:
    """MLflow's schema. The public way migrates it on disk, where each of many steps waits for a flush."""
    with suppress(ImportError, AttributeError, TypeError):
        return _migrated_in_memory()
    from mlflow import MlflowClient

    with TemporaryDirectory(prefix="stability-audit-", ignore_cleanup_errors=True) as scratch:
        path = Path(scratch, "mlflow.db")
        MlflowClient(sqlite_uri(path)).search_experiments(max_results=1)
        return path.read_bytes()


def _migrated_in_memory() -> bytes:
    from mlflow.store.db.utils import _initialize_tables
    from sqlalchemy import create_engine

    engine = create_engine("sqlite://")
    _initialize_tables(engine)
    with engine.connect() as connection:
        sqlite: Any = connection.connection.driver_connection
        content = bytes(sqlite.serialize())
    engine.dispose()
    return content


def _create(path: Path) -> None:
    """Whole or not at all, and once: a migration that is interrupted or run twice leaves a broken store."""
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                content = empty_database()
                with atomically(path) as file:
                    file.write(content)


def _contents(uri: str) -> tuple[str | None, bool]:
    """Its schema's revision, and whether it has tables. One try, where MLflow would go on for 100 seconds."""
    from alembic.migration import MigrationContext
    from sqlalchemy import NullPool, create_engine, inspect

    with create_engine(uri, poolclass=NullPool).connect() as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
        return revision, bool(inspect(connection).get_table_names())
