"""A judgement in the forms that other tools read: JUnit XML and JSON."""

import re
from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any
from xml.etree import ElementTree

import pandas as pd

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
# CI shows a skipped test as green, so an inconclusive check is an error.
_ELEMENTS = {"fail": "failure", "inconclusive": "error"}


def junit(suite: str, cases: Iterable[tuple[str, str, str]], notes: Sequence[str]) -> str:
    """A test case for each name, status and reason."""
    root = ElementTree.Element("testsuites")
    tests = ElementTree.SubElement(root, "testsuite", name=suite)
    for name, status, reason in cases:
        case = ElementTree.SubElement(tests, "testcase", classname=suite, name=name)
        if status in _ELEMENTS:
            ElementTree.SubElement(case, _ELEMENTS[status], type=status, message=reason).text = reason
        else:
            ElementTree.SubElement(case, "system-out").text = reason
    for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        for element in (root, tests):
            element.set(count, str(len(list(tests.iter(tag)))))
    ElementTree.SubElement(tests, "system-out").text = "\n".join(notes)
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    # Pure ASCII is valid whatever encoding the caller writes it in.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + text.encode("ascii", "xmlcharrefreplace").decode()


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [{str(key): for_json(value) for key, value in row.items()} for row in table.to_dict("records")]


def for_json(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not isfinite(value) else value
