"""The reference is up to date and complete, and its examples run."""

import copy
import doctest
import inspect
import re
from contextlib import suppress

import matplotlib.pyplot as plt
import pytest

import stability_audit as sa
from manual import reference

PAGES = reference.pages()
ENTRIES = reference.entries()
WITH_MEMBERS = [each for entry in ENTRIES for each in (entry, *entry.members.values())]


def name(entry):
    return entry.name


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_page_is_up_to_date(page):
    assert page.read_text(encoding="utf-8") == PAGES[page], "Run python -m manual.reference."


def test_the_index_lists_every_page():
    index = reference.FOLDER / "README.md"
    linked = set(re.findall(r"\]\(([\w-]+\.md)", PAGES[index]))
    assert linked == {page.name for page in reference.FOLDER.glob("*.md")} - {index.name}


def test_every_public_name_is_on_a_page():
    public = {f"sa.{each}" for each in sa.__all__} | {f"sa.effects.{each}" for each in sa.effects.__all__}
    assert public - set(map(name, ENTRIES)) == {"sa.effects"}


@pytest.mark.parametrize("entry", ENTRIES, ids=name)
def test_every_member_is_described(entry):
    described = entry.described()
    assert [key for key, member in entry.members.items() if not (member.docstring or key in described)] == []


@pytest.mark.parametrize("entry", [each for each in WITH_MEMBERS if inspect.isfunction(each.value)], ids=name)
def test_the_arguments_that_are_described_exist(entry):
    assert {key.lstrip("*") for key in entry.described("parameters")} <= {*entry.parameters, "options"}


def test_public_signatures_can_be_evaluated():
    """`inspect.signature` raises NameError for a name that is imported only under `TYPE_CHECKING`."""
    failures = []
    for entry in WITH_MEMBERS:
        try:
            with suppress(TypeError, ValueError):  # a property, or an error class
                inspect.signature(entry.value)
        except NameError as error:
            failures.append(f"{entry.name}: {error}")
    assert failures == []


@pytest.mark.parametrize(
    "entry", [each for each in WITH_MEMBERS if "Keyword Args:" not in each.docstring], ids=name
)
def test_no_word_of_a_docstring_is_lost(entry):
    def words(text):
        return set(re.findall(r"\w+", text))

    assert words(entry.docstring) - words(" ".join(entry.markdown())) <= {
        "Args",
        "Examples",
        "docs",
        "doctest",
        "SKIP",
    }


@pytest.mark.parametrize("entry", ENTRIES, ids=name)
def test_every_function_and_class_has_an_example(entry):
    assert "examples" in [section.kind.value for section in entry.sections]


@pytest.fixture(scope="module")
def shared():
    """The names that the index sets up."""
    names = {}
    exec(re.search(r"```py\n(.*?)```", PAGES[reference.FOLDER / "README.md"], re.DOTALL)[1], names)
    return names


@pytest.mark.parametrize("entry", [each for each in WITH_MEMBERS if ">>>" in each.docstring], ids=name)
def test_the_example_runs(entry, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = shared | copy.deepcopy({key: shared[key] for key in ("X", "y", "model", "result")})
    example = doctest.DocTestParser().get_doctest(entry.docstring, names, entry.name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    failed = runner.run(example, out=report.append).failed
    plt.close("all")
    assert not failed, "".join(report)
