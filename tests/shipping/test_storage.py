"""A saved explainer holds versioned data, in which no module of this package is named."""

import copy
import json
import pickle
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path
from pkgutil import resolve_name

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import stability_audit as sa
from stability_audit.data.forms import Form
from stability_audit.data.task import Task
from stability_audit.explainers.base import Explainer
from stability_audit.models.wrapper import Wrapper
from stability_audit.shipping.codec import STORED_CLASSES, Encoder, decode_document
from stability_audit.shipping.export import bundle_local_code
from stability_audit.shipping.storage import FORMAT
from tests.samples import linear_table
from tests.shipping.support import applicants, fitted

X, y = linear_table()


def round_trip(value):
    encoder = Encoder()
    return decode_document(encoder.encode_document(value), encoder.blobs, sys.version.split()[0])


def iterate_subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from iterate_subclasses(subclass)


@pytest.mark.parametrize(
    "value",
    [
        {1: (None, True, 2**70, -0.0, np.inf), ("a", 2): [frozenset("é"), {np.float32(0.1)}]},
        np.array([[1, "a"], [None, (2, 3)]], object),
        np.array(["2020-01-01"], "datetime64[s]"),
        np.dtype([("died", "?"), ("days", "f8")]),
        pd.Index(["007", None], dtype="str", name=("a", 1)),
        pd.Index(["a", None], dtype="string"),
        pd.Index([True, False]),
        pd.Index([(1, 2), Decimal("1.10"), date(2020, 1, 1), None, np.nan], object, tupleize_cols=False),
        pd.Index([1, None], dtype="Int64"),
        pd.DatetimeIndex(["2020-01-01"], tz="Europe/Paris"),
        pd.cut([1, 2, 3], 2).dtype,
        sa.Policy(min_replicability=0.8),
        sa.Averaged(make_pipeline(sa.Averaged(Ridge(3))), 2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_codec_restores_the_value(value):
    restored = round_trip(value)
    assert (type(restored), repr(restored)) == (type(value), repr(value))


def test_every_task_explainer_wrapper_and_form_has_a_stored_name():
    stored = set(map(resolve_name, STORED_CLASSES.values()))
    subclasses = {kind for base in (Task, Explainer, Wrapper, Form) for kind in iterate_subclasses(base)}
    missing = {
        kind.__name__ for kind in subclasses - stored if kind.__module__.startswith("stability_audit.")
    }
    assert missing == {"LimeSettings", "_Learning"}  # abstract


@pytest.mark.parametrize("explainer_name", ["shap", "lime"])
def test_saved_file_names_no_internal_module_and_opens_in_both_ways(explainer_name, tmp_path):
    table, labels = applicants()
    options = {"explainers": explainer_name, "policy": sa.Policy(), "resampling": sa.Subsample(0.5)}
    explainer = fitted(sa.Averaged("linear", 2), table, labels, **options)
    path = explainer.save(tmp_path / "explainer.joblib")
    assert b"stability_audit." not in path.read_bytes()
    for loaded in sa.load(path), joblib.load(path), copy.deepcopy(explainer):
        pd.testing.assert_frame_equal(loaded.notices(table[:5]), explainer.notices(table[:5]))
        assert str(loaded.audit_.verdict) == str(explainer.audit_.verdict)
        assert repr(loaded) == repr(explainer)


def test_only_the_users_models_are_pickled():
    state = fitted(Ridge(), *linear_table(), refits=2).__getstate__()
    records = json.loads(state["document"])["records"]
    pickled = {
        type(pickle.loads(state["blobs"][record["pickle"]])) for record in records if "pickle" in record
    }
    assert pickled == {Ridge}


def test_load_rejects_a_newer_format_and_other_files(tmp_path, monkeypatch):
    monkeypatch.setattr("stability_audit.shipping.storage.FORMAT", FORMAT + 1)
    path = fitted(Ridge(), X, y, refits=2).save(tmp_path / "newer.joblib")
    monkeypatch.undo()
    with pytest.raises(sa.StorageError, match=f"has format {FORMAT + 1}.*upgrade"):
        sa.load(path)
    joblib.dump(Ridge(), other := tmp_path / "ridge.joblib")
    with pytest.raises(sa.InputError, match="holds a Ridge"):
        sa.load(other)


def test_requirements_name_the_distributions_that_the_model_uses():
    import torch  # noqa: F401
    from category_encoders import OrdinalEncoder

    with bundle_local_code(
        fitted(make_pipeline(OrdinalEncoder(cols=["d"]), Ridge()), X.assign(d=X["d"] > 0), y, refits=2)
    ) as requirements:
        names = {line.partition("==")[0].replace("_", "-") for line in requirements}
    assert names == {
        "stability-audit",
        "category-encoders",
        "numba",
        "numpy",
        "pandas",
        "scikit-learn",
        "scipy",
    }


def test_local_modules_are_bundled_by_value(tmp_path, monkeypatch):
    Path(tmp_path, "local_settings.py").write_text("def get_scale():\n    import torch\n    return 2\n")
    Path(tmp_path, "local_steps.py").write_text(
        "from local_settings import get_scale\n\ndef scale_table(table):\n    return table * get_scale()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from local_steps import scale_table
    from sklearn.preprocessing import FunctionTransformer

    explainer = fitted(make_pipeline(FunctionTransformer(scale_table), Ridge()), X, y, refits=2)
    with bundle_local_code(explainer) as requirements:
        content = pickle.dumps(explainer)
    assert [line for line in requirements if line.startswith("torch==") and "+" not in line]
    for name in "local_settings", "local_steps":
        monkeypatch.setitem(sys.modules, name, None)
    np.testing.assert_array_equal(pickle.loads(content).predict(X), explainer.predict(X))
