import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit.tracking.serving import _save_model
from stability_audit.tracking.session import session
from tests.samples import linear_table
from tests.shipping.support import applicants, fitted


def load_pyfunc(explainer, directory):
    with session() as mlflow:
        return mlflow.pyfunc.load_model(str(_save_model(explainer, [], directory)))


def invoke_model(model, body):
    from mlflow.pyfunc import scoring_server

    schema = model.metadata.get_input_schema()
    response = scoring_server.invocations(json.dumps(body), "application/json", model, schema)
    return pd.DataFrame(json.loads(response.response)["predictions"])


@pytest.mark.filterwarnings("error:.*An input example was not provided")
def test_signature_lists_features_and_notice_columns(tmp_path):
    from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore

    X, y = applicants()
    explainer = fitted("linear", X.rename_axis("client"), y, sa.ReasonCodes(count=1))
    model = load_pyfunc(explainer, tmp_path)
    UcModelRegistryStore._validate_model_signature(None, str(tmp_path / "model"))
    inputs, outputs = model.metadata.signature.inputs, model.metadata.signature.outputs
    assert inputs.required_input_names() == list(X.columns)
    assert inputs.optional_input_names() == ["client"]

    rows = X[:3].assign(late=pd.array([1, None, 2], "Int64"), remark="ignored")
    notices = model.predict(rows)
    assert outputs.input_names() == list(notices.columns)
    types = {spec.name: spec.type.name for spec in outputs.inputs[1:]}
    assert (types["probability"], types["reason_1"], types["rank_1"]) == ("double", "string", "long")
    assert notices["subject"].tolist() == rows.index.tolist()
    assert notices["out_of_distribution"].tolist() == [None, "late", None]
    np.testing.assert_allclose(notices["probability"].astype(float), explainer.predict_proba(rows)[:, 1])


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_model_without_feature_names_accepts_arrays_and_records(container, tmp_path):
    from mlflow import MlflowException

    X, y = (part.to_numpy() for part in linear_table())
    explainer = fitted(Ridge(), container(X), y)
    model, rows, expected = load_pyfunc(explainer, tmp_path), X[:3], Ridge().fit(X, y).predict(X[:3])
    records = pd.DataFrame(rows, columns=explainer.schema_.names).iloc[:, ::-1].to_dict("records")
    np.testing.assert_allclose(model.predict(rows)["prediction"].astype(float), expected)
    for body in (
        {"inputs": rows.tolist()},
        {"instances": rows.tolist()},
        {"dataframe_split": {"data": rows.tolist()}},
        {"dataframe_records": records},
    ):
        np.testing.assert_allclose(invoke_model(model, body)["prediction"], expected)
    if container is np.asarray:
        for width in 3, 6:
            with pytest.raises(MlflowException, match="Expected 4 columns"):
                model.predict(np.ones((2, width)))


def test_model_with_integer_column_labels_accepts_tables_and_records(tmp_path):
    X, y = linear_table()
    X = X.set_axis([10, 20, 30, 40], axis=1)
    explainer = fitted(Ridge(), X, y)
    model, expected = load_pyfunc(explainer, tmp_path), explainer.predict(X[:3])
    np.testing.assert_allclose(model.predict(X[:3])["prediction"].astype(float), expected)
    records = {"dataframe_records": X[:3].to_dict("records")}
    np.testing.assert_allclose(invoke_model(model, records)["prediction"], expected)


@pytest.mark.parametrize("has_signature", [True, False])
def test_all_json_formats_give_equal_predictions(has_signature, tmp_path):
    X, y = applicants()
    explainer = fitted("linear", X, y)
    model, expected = load_pyfunc(explainer, tmp_path), explainer.predict_proba(X[:2])[:, 1]
    if not has_signature:  # as in a version that release 0.2.0 registered
        model.metadata.signature = None
    records, text_columns = X[:2].to_dict("records"), X[:2].astype(str).to_dict("list")
    for body in {"inputs": records}, {"instances": records}, {"inputs": text_columns}:
        np.testing.assert_allclose(invoke_model(model, body)["probability"], expected)
    np.testing.assert_allclose(invoke_model(model, {"inputs": records[0]})["probability"], expected[:1])
