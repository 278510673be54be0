"""What an audit must show to pass."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, make_dataclass
from math import inf
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

from stability_audit.errors import InputError, unknown_name
from stability_audit.options import describe_keywords
from stability_audit.stats.measure import Gate
from stability_audit.stats.measures import GATES

type PolicySource = Policy | Mapping[str, Any] | str | PathLike[str] | None

_RANGES = {gate.key: measure.range for gate, measure in GATES} | {"max_explanation_change": (0, 2)}
_Thresholds: Any = make_dataclass(
    "_Thresholds", [(gate.key, "float | None", gate.default) for gate, _ in GATES], frozen=True, kw_only=True
)


@dataclass(frozen=True, kw_only=True)
class Policy(_Thresholds):
    """The thresholds that an audit must meet to pass.

    The defaults are conventions: no theory makes 0.7 safe and 0.69 unsafe. Set them for your use before you
    see the result. docs/method/statistics.md defines each figure.

    Wherever a policy is asked for, you can also pass a dict or the path of a TOML file with the same keys.
    Keys that you leave out keep their defaults, and an unknown key is an error. `None` (`false` in TOML)
    turns a check off.

    Args:
        explainer: The explainer that will ship, which the verdict is about. The default is the first one.
        min_site_size: A site, or a level of a `by` column, is checked only if it has this many subjects.
            With `groups`, it needs this many groups.
        not_leaks: Columns that look like the target in disguise, but are known when the model is used.
        max_replicability_drop: In `sa.compare`, the loss of replicability that is accepted.
        max_explanation_change: In `sa.compare`, how far the correlation between two versions' explanations
            may fall, beyond what retraining causes. With None, a change is reported and never fails.

    Examples:
        >>> result.judge(sa.Policy(min_replicability=0.99)).status
        'fail'
        >>> result.judge({"min_replicability": 0.5, "min_tail_replicability": None}).status
        'pass'
    """

    explainer: str | None = None
    min_site_size: int = 10
    not_leaks: Sequence[str] = ()
    max_replicability_drop: float = 0.05
    max_explanation_change: float | None = 0.05

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _checked(field.name, getattr(self, field.name)))

    @classmethod
    def of(cls, source: PolicySource) -> Policy:
        """The default policy, or one from a mapping or a TOML file. Keys left out keep their defaults."""
        if source is None or isinstance(source, Policy):
            return source or cls()
        if isinstance(source, str | PathLike):
            source = _read(Path(source))
        if not isinstance(source, Mapping):
            raise InputError(f"A policy is a Policy, a dict or the path of a TOML file, not {source!r}.")
        known = [field.name for field in fields(cls)]
        for key in source:
            if key not in known:
                raise unknown_name("policy key", key, known)
        return cls(**source)

    def to_dict(self) -> dict[str, Any]:
        """Return every key with its value."""
        return asdict(self) | {"not_leaks": list(self.not_leaks)}

    def shipping(self, explainers: Iterable[str]) -> str:
        """Which of an audit's explainers will ship."""
        names = list(explainers)
        if self.explainer is not None and self.explainer not in names:
            raise unknown_name("explainer in the policy:", self.explainer, names)
        return names[0] if self.explainer is None else self.explainer


def _meaning(gate: Gate) -> str:
    where = " at each site" * (gate.where == "sites")
    return f"{gate.question} {gate.title}{where} must be {gate.bound} this. {gate.detail}".strip()


describe_keywords(Policy, {"Checks": {gate.key: _meaning(gate) for gate, _ in GATES}})


def _checked(key: str, value: Any) -> Any:
    number = isinstance(value, Real) and not isinstance(value, bool)
    if key == "explainer":
        if value is None or isinstance(value, str):
            return value
        expected = "the name of an explainer"
    elif key == "not_leaks":
        if isinstance(value, str | list | tuple):
            return (value,) if isinstance(value, str) else tuple(map(str, value))
        expected = "a list of columns"
    elif key == "min_site_size":
        if number and isinstance(value, Integral) and int(value) >= 1:
            return int(value)
        expected = "a whole number of at least 1"
    else:
        (lowest, highest), optional = _RANGES.get(key, (0, 1)), key in _RANGES
        if optional and (value is None or value is False):
            return None
        if number and lowest <= value <= highest:
            return float(value)
        expected = f"a number from {lowest}" + f" to {highest}" * (highest < inf)
        expected += ", or false to turn the check off" * optional
    raise InputError(f"The policy's {key} is {value!r}. It must be {expected}.")


def _read(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the policy {str(path)!r}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"The policy {str(path)!r} is not valid TOML in UTF-8: {error}.") from error
    return content["policy"] if list(content) == ["policy"] else content
