"""A public name's docstrings, as Markdown."""

import inspect
import re
import textwrap
from annotationlib import Format, get_annotations
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import griffe

import stability_audit as sa
from stability_audit.options import OPTIONS
from stability_audit.signatures import get_signature

# Members without an underscore that only the package itself uses. Every other member needs a docstring.
INTERNAL = {
    "AuditResult": "cohort evidence tables effect_tables cluster_tables local drawn has_subjects "
    "cluster_all explainer require_subjects",
    "Clusters": "of",
    "Comparison": "change standings steps",
    "Explainer": "name explain prepared with_more_samples uses_background shares_draws",
    "LimeSettings": "learned",
    "Policy": "of shipping",
    "ReasonCodes": "of to_dict with_sets distance beyond",
    "Remedies": "of",
    "StableExplainer": "schema_ id_column_ reading_ task track set_fit_request set_score_request",
    "Verdict": "grounds from_dict",
    "Wrapper": "learn trainings check answering_as members_ predictor_ set_fit_request set_score_request",
}
_HEADINGS = {
    "parameters": "Arguments",
    "other parameters": "Keyword arguments",
    "attributes": "Attributes",
    "raises": "Raises",
    "warns": "Warns",
}
_WIDTH = 100


@dataclass(frozen=True)
class Entry:
    """A function, class or member, under the name that users type."""

    name: str
    value: Any

    @property
    def heading(self) -> str:
        """Anchors ignore case, so `Remedies` needs another than `remedies`."""
        has_namesake = isinstance(self.value, type) and self.name.lower().removeprefix("sa.") in dir(sa)
        return self.name + " (class)" * has_namesake

    @cached_property
    def docstring(self) -> str:
        # A field's default is no member of its own, though it has the docstring of its type.
        has_own = isinstance(self.value, type | property | cached_property) or inspect.isfunction(self.value)
        return inspect.cleandoc(self.value.__doc__ or "") if has_own else ""

    @cached_property
    def sections(self) -> list[Any]:
        docstring = griffe.Docstring(self.docstring)
        return griffe.parse_google(
            docstring, warnings=False, returns_multiple_items=False, returns_named_value=False
        )

    @cached_property
    def members(self) -> dict[str, Entry]:
        """A class's public members, with those that it inherits from the package's other classes."""
        names = [
            name
            for cls in self._classes
            for name in (*get_annotations(cls, format=Format.STRING), *vars(cls))
        ]
        return {
            name: Entry(
                f"{self.name.removeprefix('sa.')}.{name}",
                inspect.unwrap(inspect.getattr_static(self.value, name, None)),
            )
            for name in names
            if not name.startswith("_") and name not in self._internal
        }

    @property
    def _classes(self) -> list[type]:
        return [
            each for each in getattr(self.value, "__mro__", ()) if each.__module__.startswith("stability")
        ]

    @property
    def _internal(self) -> list[str]:
        return " ".join(INTERNAL.get(each.__name__, "") for each in self._classes).split()

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        try:
            parameters = get_signature(self.value).parameters
        except TypeError, ValueError:  # a property, or an error class
            return {}
        return {name: each for name, each in parameters.items() if name != "self"}

    def described(self, *kinds: str) -> set[str]:
        """The names that the docstring lists, in sections of these kinds or of any."""
        lists = [section.value for section in self.sections if section.kind.value in (kinds or _HEADINGS)]
        return {name for items in lists for item in items for name in _names(item)}

    def markdown(self, level: int = 2) -> Iterator[str]:
        """The paragraphs of the entry, and then those of its members."""
        yield f"{'#' * level} {self.heading}"
        # Users make only those classes that list their arguments. The others are returned to them.
        kinds = {section.kind.value for section in self.sections}
        if inspect.isfunction(self.value) or kinds & {"parameters", "other parameters"}:
            yield f"```py\n{self._call()}\n```"
        for section in self.sections:
            if section.kind.value != "other parameters" or self.name == "sa.audit" or not self._has_options:
                yield from _paragraphs(section, self.parameters)
        for member in self.members.values():
            if member.docstring:
                yield from member.markdown(level + 1)

    @property
    def _has_options(self) -> bool:
        """The options of an audit are listed once, under `sa.audit`."""
        return OPTIONS.keys() <= self.parameters.keys()

    def _call(self) -> str:
        shown = [
            each.replace(annotation=each.empty)
            for name, each in self.parameters.items()
            if name not in self._internal
            and not (self._has_options and name in OPTIONS and each.kind is each.KEYWORD_ONLY)
        ]
        shown += [inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)] * self._has_options
        call = f"{self.name}{_as_typed(inspect.Signature(shown))}"
        return textwrap.fill(call, _WIDTH, subsequent_indent="    ", break_on_hyphens=False)


def _bullet(term: str, text: str) -> str:
    return f"- {term}: " + textwrap.indent(linked(text), "  ").lstrip()


def linked(text: str) -> str:
    """With a link for each page of the manual that is named as docs/method/fits.md."""
    page = r"(?<![\w/`])docs/([\w/-]+\.md)(#[\w-]+)?"
    return re.sub(page, lambda found: f"[{found[1]}](../{found[1]}{found[2] or ''})", text).replace(
        "](../reference/", "]("
    )


def _names(item: Any) -> list[str]:
    """Griffe takes an error's name for a type, and in "X, y: ..." all names but the first."""
    return f"{getattr(item, 'name', '')} {item.annotation or ''}".replace(",", " ").split()


def _paragraphs(section: Any, parameters: Mapping[str, inspect.Parameter]) -> Iterator[str]:
    kind = section.kind.value
    if kind == "text":
        yield linked(section.value)
    elif kind == "returns":
        # Griffe takes the words before a colon for a type.
        before, text = section.value[0].annotation, section.value[0].description
        if before:
            text = f"{before}:{'' if text[:1].isspace() else ' '}{text}"
        yield f"**Returns**\n\n{linked(text)}"
    elif kind == "examples":
        yield "**Example**"
        for part, text in section.value:
            yield linked(text) if part.value == "text" else f"```pycon\n{text}\n```"
    elif kind == "admonition":
        yield f"**{section.title}**\n\n{linked(section.value.description)}"
    else:
        yield f"**{_HEADINGS[kind]}{f': {section.title}' if section.title else ''}**"
        defaults = parameters if kind.endswith("parameters") else {}
        yield "\n".join(
            _bullet(", ".join(_term(name, defaults.get(name)) for name in _names(item)), item.description)
            for item in section.value
        )


def _term(name: str, parameter: inspect.Parameter | None) -> str:
    if parameter is None or parameter.default is parameter.empty:
        return f"`{name}`"
    return f"`{name}={_as_typed(repr(parameter.default))}`"


def _as_typed(code: object) -> str:
    return str(code).replace("'", '"')
