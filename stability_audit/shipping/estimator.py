"""`StableExplainer`: a model, its audit, and reasons for new rows, as one scikit-learn estimator."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack, cast

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from stability_audit import tracking as mlflow_store
from stability_audit.api.audit import Planned
from stability_audit.api.saved import opened, tracking_of
from stability_audit.data.schema import Floats, Schema, Table
from stability_audit.data.survival import concordance_of
from stability_audit.data.task import Survival
from stability_audit.errors import AuditWarning, InputError, listed, unknown_name
from stability_audit.explainers.explanation import Explanation
from stability_audit.files import new_file
from stability_audit.models.training import task_of
from stability_audit.options import OPTIONS, Location, Options, spell_out
from stability_audit.privacy import FEWEST_PEOPLE
from stability_audit.refits.setup import Setup
from stability_audit.shipping.answers import predictions
from stability_audit.shipping.export import bundle_local_code, remove_rows
from stability_audit.shipping.forgetting import NotSaved, may_be_saved
from stability_audit.shipping.keeping import Keeping, Selection
from stability_audit.shipping.panel import Panel
from stability_audit.shipping.rows import NewRows, read_rows
from stability_audit.shipping.storage import decode_state, encode_state
from stability_audit.stats.reasons.codes import ReasonCodes
from stability_audit.tracking import Tracking

NOT_PASSED = "This explainer has not passed its audit"


class StableExplainer(BaseEstimator):
    """A scikit-learn estimator that gives new rows their reasons, each with its confidence.

    `fit` audits the model and trains it on all rows. With the option `fitted`, that model is shipped instead.
    Every option of `sa.audit` is a parameter, for `clone` and `set_params` too. The whole job is shown in
    docs/guides/ship-reasons.md.

    **New rows.** Columns are matched by name, so their order and any extra columns do not matter. A missing
    column is an error. Tables, files and requests are [read in the same way](files.md#new-rows): text is
    parsed as the feature's type, and a cell that is invalid or ambiguous is an error. Missing values reach
    the model as they are. A row's answer never depends on the other rows in the call. To ensure that, LIME
    and SHAP's sampler explain each row alone, which is far slower than the exact engines.

    **Out of distribution.** An unknown category, a missing value in a feature that had none in training, and
    a value far outside the training range give a warning. The row gets its prediction, but no reason from
    that feature or from a code that includes it. In a call with ten or more rows, a column that is entirely
    missing or rescaled is an error. [The rules](files.md#values-that-training-did-not-cover) give the bounds.

    **New categories** give a warning. One that differs from a category of training only by case or spaces is
    read as that category, so "Male" becomes "male". That is an error if two categories fit, or if it is a
    short code whose case may matter, such as "Aa" for "AA". Any other reaches the model as it is, and
    `notices` names it in its row.

    **What it holds.** A saved explainer has the following. `log` uploads less.

    - **The background rows.** By default they are 100 real rows, without their ids or targets.
    - **The models:** one trained on all rows, and up to 15 pairs trained on disjoint halves. A model that
      memorises rows brings them along, as kNN, a support vector machine, a `QuantileTransformer` or a
      function that keeps its X does. `fit` warns when it detects one.
    - **The names of categories.** Text that fewer than ten people share is dropped, unless it is in the
      background or the model keeps it. A preset, a categorical dtype and LIME keep all of it, so remove names
      and ids from X.
    - **Each feature's bounds,** which are rounded so coarsely that they give no person's value.
    - **LIME's bins,** if the verdict is about LIME. They hold each feature's extremes, and some real values
      of each feature with whole numbers.

    It holds no other training rows. statsmodels' results are stripped of their rows, scikit-learn's models of
    their weights and out-of-bag predictions, and survival models of their durations and events, so they give
    risks but no survival curves. If your own function asks for a curve, the durations stay and `fit` warns. A
    parameter that holds data, such as a vector of `groups` or a training function that refers to a table, is
    left out of a saved explainer. Set it again before you refit that explainer.

    Args:
        model: Any model that `sa.audit` takes.
        reason_codes: The list of reasons that people are shown. By default it is that of the `baseline`, or
            else `sa.ReasonCodes()`, which has four.

    Attributes:
        audit_: The audit in its shareable form, which holds nothing about any one person. Use the option
            `out` to save all of it.
        model_: The model trained on all rows, or the one given as `fitted`.
        background_: The background rows. An explainer that was registered without rows has none.
        classes_: A classifier's classes.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if X had any.

    Examples:
        On this small table the audit is inconclusive, so `fit` warns.

        >>> lipids = {"Blood lipids": X.loc[:, "s1":"s5"].columns}
        >>> codes = sa.ReasonCodes(count=2, cutoff=150, codes=lipids)
        >>> explainer = sa.StableExplainer("linear", codes, explainers="shap", track=False, n_jobs=1)
        >>> explainer.fit(X, y).reasons(X[:3]).round({"attribution": 0, "confidence": 1})
           subject  rank          code  attribution  confidence
        0        0     1           bmi         33.0         1.0
        1        0     2  Blood lipids         30.0         0.9
        2        2     1           bmi         24.0         0.9
        3        2     2  Blood lipids         19.0         0.9
        >>> explainer.notices(X[:3])["status"].tolist()
        ['Reasons given', 'Not beyond the cutoff', 'Reasons given']
        >>> sa.load(explainer.save("explainer.joblib")).predict(X[:3]).round()
        array([203.,  71., 174.])
    """

    model: Any
    reason_codes: Any
    task: str
    track: Any
    # How `stability-audit fit` read its file. New rows are read in the same way.
    reading_: dict[str, Any]

    def __init__(self, model: Any, reason_codes: Any = None, **options: Unpack[Options]) -> None:  # type: ignore[misc]
        for name in options.keys() - OPTIONS.keys():
            raise unknown_name("option", name, OPTIONS)
        defaults = {name: option.default for name, option in OPTIONS.items()}
        self.__dict__.update(defaults | options | {"model": model, "reason_codes": reason_codes})

    def fit(
        self, X: Table, y: Any, *, groups: Any = None, sample_weight: Any = None, event: Any = None
    ) -> Self:
        """Audit the model, train it, and return the explainer.

        If the audit does not pass, `fit` warns and the explainer still answers, since each confidence still
        says how firm its reason is. To stop a pipeline instead, call
        `explainer.audit_.verdict.assert_passed()`.

        Args:
            X, y: As for `sa.audit`.
            groups, sample_weight, event: Vectors that replace the options of the same names.
        """
        vectors = {"groups": groups, "sample_weight": sample_weight, "event": event}
        params = self.get_params(deep=False) | {k: each for k, each in vectors.items() if each is not None}
        if lost := [name for name, value in params.items() if isinstance(value, NotSaved)]:
            raise InputError(
                f"This explainer was saved without {listed(lost)}, which held data or a connection. To fit "
                f"it again, give that anew: set_params({lost[0]}=...)."
            )
        model = params.pop("model")
        if (earlier := params["baseline"]) is not None:
            params["baseline"] = earlier = opened(earlier, tracking_of(self.track))
        if self.reason_codes is None and not (earlier and earlier.record.settings.get("reason_codes")):
            params["reason_codes"] = ReasonCodes()
        if params.get("refits") == "auto":
            raise InputError(
                "refits='auto' stops once the verdict is settled, but each reason's confidence needs all "
                "refits. Give a number."
            )
        planned = Planned.of(model, X, y, cast(Options, params))
        _require_enough_subjects(planned.setup)
        selection = Selection.of(planned.setup)
        result, measured = planned.run(Keeping(selection.fits))
        panel = Panel.of(selection, result, measured)
        self._panel, self.audit_ = panel, replace(result.shareable(), drawn={})

        if panel.retained_data:
            warnings.warn(
                f"The model itself keeps training rows or values: {panel.retained_data}. They are in "
                "every saved copy of this explainer, and registering it needs include_inputs=True.",
                AuditWarning,
                stacklevel=2,
            )
        if result.verdict.status != "pass":
            warnings.warn(
                f"{NOT_PASSED}. It answers all the same.\n{result.verdict}",
                AuditWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Table) -> Any:
        """Return the model's predictions.

        A classifier predicts its most probable class, or follows its own threshold wrapper. The cutoff of the
        reason codes plays no part.
        """
        frame = self._read(X).frame
        labels = self._fitted.labels(frame)
        return predictions(self._fitted.task, self._fitted.response(frame)) if labels is None else labels

    @available_if(lambda self: self._kind != "regressor")
    def predict_proba(self, X: Table) -> Floats:
        """Return a classifier's probabilities, with a column for each of `classes_`."""
        return self._fitted.response(self._read(X).frame)[:, self._fitted.task.classes.argsort()]

    def score(self, X: Table, y: Any, sample_weight: Any = None) -> float:
        """Return accuracy for a classifier, R² for a regression, or the concordance for survival."""
        if isinstance(self._fitted.task, Survival):
            return concordance_of(y, self.predict(X), sample_weight)
        measure = accuracy_score if self._kind == "classifier" else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def explain(self, rows: Table) -> Explanation:
        """Return all attributions as a `sa.Explanation`, from the explainer that the verdict is about."""
        return self._fitted.explanation(self._read(rows).frame)

    def reasons(self, rows: Table) -> pd.DataFrame:
        """Return a table with one row for each reason to show.

        A person who is not beyond the cutoff has no row. A person beyond it who has no reason to show gets
        one row, with rank 0 and the code "No stable reason".

        Returns:
            A table with the following columns.

            - `subject`: the person's label in the index of `rows`, which must be unique.
            - `rank`: 1 for the strongest reason. A withheld reason leaves a gap.
            - `code`, `attribution`: the reason and its size.
            - `confidence`: the chance that a model trained on a fresh sample gives this reason too.
            - `description`: with `descriptions`, the code's sentence.
        """
        new = self._read(rows)
        if (index := new.frame.index).has_duplicates:
            raise InputError(
                f"The rows' index repeats {listed(index[index.duplicated()].unique())}, so their "
                "reasons could not be told apart. Give each row its own label (reset_index)."
            )
        return self._fitted.answers(new).by_reason()

    def notices(self, rows: Table) -> pd.DataFrame:
        """Return a table with one row for each person, and the reasons side by side.

        Returns:
            A table with the following columns.

            - `prediction`, and a classifier's `probability`. With a cutoff, a classifier has only the latter.
            - `status`: "Reasons given", "Not beyond the cutoff" or "No stable reason". The last means that no
              reason reaches `min_confidence` while `min_count` is 0, or that nothing pushes in the chosen
              direction.
            - `reason_1`, `rank_1`, `attribution_1`, `confidence_1`: the strongest reason that is shown. The
              next ones follow as `reason_2` and so on, without gaps. The rank counts withheld reasons too, so
              if `rank_1` is not 1, do not call `reason_1` the main reason.
            - `description_1` and so on: with `descriptions`, the sentence for each reason.
            - `unknown_categories`: the person's categories that the explainer does not know from training,
              such as "job=pilot". It is missing if there are none.
            - `out_of_distribution`: the features whose values training did not cover, such as "job; income".
              Their reasons are withheld. It is missing if there are none.
        """
        return self._fitted.answers(self._read(rows)).by_subject()

    def log(self, name: str, tracking: Tracking | None = None) -> str:
        """Register the explainer in MLflow under `name`, and return the new version's URI.

        The model is added to its audit's run, and the version is tagged with the verdict. **No row is
        uploaded by default:** tree and linear models give the same notices from a summary of the background.
        Any other explainer, and a model that holds training data, is refused unless `tracking` has
        `include_inputs=True`. See docs/reference/mlflow.md#registered-explainers.

        `mlflow models serve` answers with the table of `notices`, and bad rows get status 400. Send JSON,
        which keeps "007" apart from 7. The signature names the inputs with the type "any", so that MLflow
        does not cast them. If the index of X had a name, a column of that name in a request gives each row's
        `subject`.

        Args:
            name: The name of the registered model.
            tracking: The store to use. None means the store of the audit.

        Examples:
            >>> uri = explainer.log("diabetes-reasons")  # doctest: +SKIP
        """
        check_is_fitted(self)
        if tracking is None and isinstance(self.track, NotSaved):
            raise InputError(
                "This explainer was saved without its store's password. Pass sa.Tracking(uri=...)."
            )
        tracking = tracking or (self.track if isinstance(self.track, Tracking) else Tracking())
        mlflow_store.require_model_name(name)
        with bundle_local_code(self):
            uploaded = self if tracking.include_inputs else remove_rows(self, self._panel)
        with bundle_local_code(uploaded) as requirements:
            return mlflow_store.register(uploaded, name, tracking, requirements, self._panel.retained_data)

    def save(self, path: Location, *, overwrite: bool = False) -> Path:
        """Write the explainer to a file, for `sa.load`, `joblib.load` or `stability-audit explain`.

        Later releases of this package open it. The models in it are pickles, so load it only from a source
        that you trust, and with the same versions of their libraries.
        """
        check_is_fitted(self)
        with new_file(Path(path), overwrite=overwrite) as file:
            joblib.dump(self, file)
        return Path(path)

    def prepare(self) -> Self:
        """Read the models now, so that the first call after fitting or loading is not slow."""
        self._fitted.prepare()
        return self

    @property
    def model_(self) -> Any:
        return self._fitted.whole.model.model

    @property
    def background_(self) -> pd.DataFrame:
        return self._fitted.schema.frame(self._fitted.whole.background)

    @property
    def schema_(self) -> Schema:
        """The names, dtypes and levels of the features."""
        return self._fitted.schema

    @property
    def id_column_(self) -> str | None:
        """The column that names the rows of a file or a request, which have no index."""
        name = self._fitted.id_name
        return name if isinstance(name, str) and name not in self._fitted.schema.names else None

    @property
    def classes_(self) -> Any:
        if self._kind == "regressor":
            raise AttributeError("A regression has no classes_.")
        return self._fitted.task.classes.sort_values().to_numpy()

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.schema)

    @property
    def feature_names_in_(self) -> Any:
        if self._fitted.schema.array_dtype is not None:
            raise AttributeError("It was fitted on an array, which has no feature names.")
        return np.array(self._fitted.schema.names, dtype=object)

    @property
    def _fitted(self) -> Panel:
        check_is_fitted(self)
        return self._panel

    @property
    def _kind(self) -> str | None:
        """A preset or a function shows what it is only once it is fitted."""
        if self.__sklearn_is_fitted__():
            return "classifier" if len(self._panel.task.classes) else "regressor"
        task = task_of(self.model, self.task)
        return None if task == "auto" else "classifier" if task == "classification" else "regressor"

    def _read(self, rows: Table) -> NewRows:
        new = read_rows(rows, self._fitted.schema, self._fitted.profile, getattr(self, "reading_", {}))
        for message in new.warning_messages:
            warnings.warn(message, AuditWarning, stacklevel=3)
        return new

    def __sklearn_is_fitted__(self) -> bool:
        return "audit_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags, kind = super().__sklearn_tags__(), self._kind
        tags.estimator_type, tags.target_tags.required = kind, True
        tags.classifier_tags = ClassifierTags() if kind == "classifier" else None
        tags.regressor_tags = RegressorTags() if kind == "regressor" else None
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _get_saved_attributes(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        if self.__sklearn_is_fitted__():
            for name, value in self.get_params(deep=False).items():
                if not may_be_saved(name, value, self.audit_.record.rows or 0):
                    attributes[name] = NotSaved()
        return attributes

    def __getstate__(self) -> dict[str, Any]:
        return encode_state(self._get_saved_attributes())

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An option that is newer than the file has its default.
        self.__dict__.update({name: option.default for name, option in OPTIONS.items()} | decode_state(state))


spell_out(StableExplainer.__init__)
# Saved files then name the public path, which stays when this module moves.
StableExplainer.__module__ = "stability_audit"


def _require_enough_subjects(setup: Setup) -> None:
    groups = setup.subjects.part_of(setup.job.data.groups)
    if (people := len(setup.subjects.ids) if groups is None else groups.nunique()) < FEWEST_PEOPLE:
        raise InputError(
            f"The audit has {people} people as its subjects, and confidence is learnt from at least "
            f"{FEWEST_PEOPLE}. Raise subjects, move the cutoff, or add data."
        )
