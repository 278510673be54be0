"""The manual's examples run and print what it shows, and its links lead somewhere."""

import re

import pytest
import sklearn

from manual.examples import EXAMPLE, PAGES, ROOT, with_real_output

NUMBER = re.compile(r"[-+]?\d[\d,]*\.?\d*(?:e[-+]\d+)?")


def name(page):
    return str(page.relative_to(ROOT))


def words(text):
    return NUMBER.sub(" # ", text).split()


def numbers(text):
    return [float(number.replace(",", "")) for number in NUMBER.findall(text)]


def assert_reads_the_same(real, shown):
    """Another processor may round a figure the other way."""
    assert words(real) == words(shown)
    assert numbers(real) == pytest.approx(numbers(shown), rel=0.03, abs=0.015)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=name)
def test_the_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    real, shown = with_real_output(page), page.read_text()
    if page.name == "tutorial.md" and sklearn.__version__.startswith("1.9."):
        # The search's recipes sample features, which scikit-learn 1.9 draws differently for the same seed.
        real, shown = (text[: text.index("sa.remedies(")] for text in (real, shown))
    assert_reads_the_same(real, shown)


@pytest.mark.parametrize(
    "example",
    ["```python\nprint('fail', 0.5)\n```\n\n```text\n{}\n```\n", "```console\n$ echo fail 0.5\n{}\n```\n"],
    ids=["python", "console"],
)
@pytest.mark.parametrize("shown", ["pass 0.5", "fail 0.6"])
def test_outdated_output_is_noticed(example, shown, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(example.format(shown))
    real = with_real_output(page)
    assert real == example.format("fail 0.5")
    with pytest.raises(AssertionError):
        assert_reads_the_same(real, page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in slugs, f"{target}#{anchor}"
