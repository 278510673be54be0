"""One adapter for each model library. It is the `LIBRARY` of the module that bears the library's name."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stability_audit.models.libraries.base import Library

# The others build on this one, and it takes any model that is none of theirs.
_DEFAULT = "sklearn"
# The first that fits counts: a Keras model may be a PyTorch module too.
_OTHERS = ("lightgbm", "xgboost", "catboost", "keras", "torch", "statsmodels", "lifelines", "sksurv")

# Models that are made of models of any library.
_COMPOSITES = {
    "sklearn.OneVsRestClassifier",
    "sklearn.BaggingClassifier",
    "sklearn.BaggingRegressor",
    "imblearn.BalancedBaggingClassifier",
    "imblearn.EasyEnsembleClassifier",
}


def library_of(estimator: Any) -> Library:
    """The library that an estimator's class descends from."""
    if f"{type(estimator).__module__.partition('.')[0]}.{type(estimator).__name__}" in _COMPOSITES:
        return _adapter("composite")
    packages = {base.__module__.partition(".")[0] for base in type(estimator).__mro__}
    return _adapter(next((name for name in _OTHERS if name in packages), _DEFAULT))


def is_library_code(thing: Any) -> bool:
    """Whether its class is this package's or a known library's own."""
    return type(thing).__module__.partition(".")[0] in (__name__.partition(".")[0], _DEFAULT, *_OTHERS)


def loaded() -> dict[str, Library]:
    """The optional libraries that this process has imported."""
    return {name: _adapter(name) for name in _OTHERS if sys.modules.get(name)}


def loaded_versions() -> dict[str, str]:
    return {name: str(sys.modules[name].__version__) for name in loaded()}


def mlflow_flavours() -> dict[str, Library]:
    """The libraries whose models can be loaded from MLflow, by flavour."""
    adapters = map(_adapter, (_DEFAULT, *_OTHERS))
    return {library.mlflow_flavour: library for library in adapters if library.mlflow_flavour}


def _adapter(name: str) -> Library:
    return import_module(f"{__name__}.{name}").LIBRARY
