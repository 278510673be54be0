"""Reads the rule by which scikit-learn's threshold wrappers pick one of two classes."""

from typing import Any, NamedTuple, Self


class Threshold(NamedTuple):
    """The class at `position` is picked where its probability, or its decision score, reaches `value`."""

    value: float
    position: int
    on_probability: bool

    @classmethod
    def of(cls, wrapper: Any) -> Self:
        model, method = getattr(wrapper, "estimator_", wrapper.estimator), wrapper.response_method
        on_probability = method != "decision_function" and hasattr(model, "predict_proba")
        if hasattr(wrapper, "best_threshold_"):
            value, label = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
        else:
            value = 0.5 * on_probability if wrapper.threshold == "auto" else wrapper.threshold
            label = wrapper.pos_label
        return cls(float(value), 1 if label is None else list(model.classes_).index(label), on_probability)
