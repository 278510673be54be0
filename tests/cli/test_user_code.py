import subprocess
import sys

import cloudpickle
import pytest

from stability_audit.cli.user_code import is_reference, load_object
from stability_audit.errors import InputError
from stability_audit.pickling import pickle_by_value

SOURCE = """
import dataclasses
import own_helpers
from own_package.scaling import doubled

@dataclasses.dataclass
class Model:
    depth: int = 3

def build():
    return Model(5)

def train(X, y):
    return doubled(own_helpers.OFFSET + X) + Model().depth * y
"""


@pytest.fixture(autouse=True)
def project(tmp_path):
    folder = tmp_path / "my project"
    (folder / "own_package").mkdir(parents=True)
    (folder / "own_package" / "scaling.py").write_text("def doubled(x):\n    return 2 * x\n")
    (folder / "own_helpers.py").write_text("OFFSET = 10\n")
    (folder / "own_model.py").write_text(SOURCE)
    return folder


@pytest.mark.parametrize("source", ["my project/own_model.py", "own_model"])
def test_code_and_its_helpers_reach_a_process_that_lacks_the_files(project, monkeypatch, source):
    monkeypatch.chdir(project.parent if source.endswith(".py") else project)
    shipped = cloudpickle.dumps(load_object(f"{source}:train"))
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(1, 100))"
    done = subprocess.run([sys.executable, "-I", "-c", worker], input=shipped, capture_output=True, cwd="/")
    assert done.stdout.strip() == b"322", done.stderr


def test_a_class_or_a_function_without_parameters_makes_the_object(project):
    assert load_object(f"{project}/own_model.py:Model").depth == 3
    assert load_object(f"{project}/own_model.py:build").depth == 5


def test_an_installed_package_still_travels_by_name():
    model = load_object("sklearn.linear_model:Ridge")
    assert type(model).__name__ == "Ridge"
    assert not any(name.startswith("sklearn") for name in cloudpickle.list_registry_pickle_by_value())


def test_a_file_may_be_named_like_a_loaded_module(project):
    (project / "json.py").write_text("value = 4\n")
    assert load_object(f"{project}/json.py:value") == 4
    assert hasattr(sys.modules["json"], "dumps")


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("train = 1", ":trian", "Did you mean 'train'"),
        ("train = 1", "", "broken.py:model"),
        ("x = 1\ntrain = 1 / 0", ":train", r'(?s)last\):\n  File ".*broken.py", line 2.*ZeroDivisionError'),
        ("def train(:", ":train", "SyntaxError"),
        ("raise SystemExit(0)", ":train", "SystemExit"),
    ],
)
def test_a_mistake_is_named(project, source, name, message):
    (project / "broken.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_object(f"{project}/broken.py{name}")


def test_presets_and_mlflow_uris_are_no_references():
    assert not any(map(is_reference, ["forest", "runs:/abc/model", "models:/m@champion", "s3://a/b"]))
    assert all(map(is_reference, ["a.b:c", "C:\\my work\\m.py:f", "m.py:A.b"]))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
def test_lazily_imported_local_modules_are_pickled_by_value(tmp_path, monkeypatch):
    (tmp_path / "lazy_helpers.py").write_text("lazy import not_installed\n\nSCALE = 3\n")
    (tmp_path / "lazy_model.py").write_text(
        "lazy import lazy_helpers\n\ndef train(X, y):\n    return lazy_helpers.SCALE * X\n"
    )
    content = pickle_by_value(load_object(f"{tmp_path / 'lazy_model.py'}:train"))
    (tmp_path / "lazy_helpers.py").unlink()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lazy_helpers", None)
        assert cloudpickle.loads(content)(2, None) == 6
