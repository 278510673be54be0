import sys

import cloudpickle
import pytest

from stability_audit.data.io.flags import FileFormat
from stability_audit.data.io.table import read_table


@pytest.fixture(autouse=True)
def forget_users_code(monkeypatch, tmp_path_factory):
    """A command may change the import system, as it has its process to itself. A test has not."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    registered = cloudpickle.list_registry_pickle_by_value()
    yield
    for name in cloudpickle.list_registry_pickle_by_value() - registered:
        cloudpickle.unregister_pickle_by_value(sys.modules[name])
    for name, module in list(sys.modules.items()):
        home = (
            vars(module).get("__file__") or str(vars(module).get("__path__"))
            if type(module) is type(sys)
            else ""
        )
        if str(tmp_path_factory.getbasetemp()) in home:
            del sys.modules[name]


@pytest.fixture
def read_file(tmp_path):
    """Saves text or bytes, unless they are None, and reads the file as a table."""

    def read(content, roles, name="table.csv", **flags):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, roles, FileFormat(**flags))

    return read
