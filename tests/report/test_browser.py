# ruff: noqa: F811
import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import stability_audit as sa
from stability_audit import report
from stability_audit.report import explorer
from tests.browser import browser, visit  # noqa: F401
from tests.report.audits import NAMES, QUICK, SCRIPT, dated_claims, given, hostile, linear, noisy, patients
from tests.samples import linear_table

# Text of a figure that reaches beyond the figure's edge.
CUT_OFF = """() => [...document.querySelectorAll(".sa-figure text")].filter((text) => {
    const inner = text.getBoundingClientRect(), outer = text.ownerSVGElement.getBoundingClientRect();
    return inner.left < outer.left - 2 || inner.right > outer.right + 2 ||
        inner.top < outer.top - 2 || inner.bottom > outer.bottom + 2;
}).map((text) => text.textContent)"""

# The size of the smallest text in a figure, in points.
SMALLEST = """() => Math.min(...[...document.querySelectorAll(".sa-figure text")].map((text) => {
    const { a, b } = text.getScreenCTM();
    return 0.75 * parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""


@pytest.fixture
def show(visit, tmp_path):
    opened = []

    def open_page(html, **options):
        (tmp_path / "page.html").write_text(html, "utf-8")
        opened.append(visit((tmp_path / "page.html").as_uri(), **options))
        return opened[-1].page

    yield open_page
    assert [seen.errors + seen.outside for seen in opened] == [[]] * len(opened)


def listed(page):
    return page.locator("#explorer-list button > :first-child").evaluate_all(
        "spans => spans.map(span => span.firstChild.textContent)"
    )


def test_explorer_sorts_searches_and_shows_a_subject(show):
    result = hostile()
    page = show(report.render_report(result))
    ranked = list(result.least_stable(count=1000).index)
    assert listed(page)[:20] == ranked[:20]
    page.select_option("#explorer-sort", "most")
    assert result.replicability.iloc[:, 0][listed(page)[0]] == pytest.approx(
        result.replicability.iloc[:, 0][ranked[-1]], abs=1e-3
    )
    page.select_option("#explorer-sort", "id")
    page.fill("#explorer-search", "P15")
    assert listed(page) == ["p15", "p150", "p151", "p152", "p153", "p154"]

    page.locator("#explorer-list button").nth(2).click()
    assert page.inner_text("#explorer-detail h3").startswith("Subject p151")
    assert page.locator("#explorer-detail .strip").count() == 2 * len(result.features)
    row = page.locator("#explorer-detail tbody tr", has_text="年齢")
    for cell, array in zip(row.locator("td").all(), result.attributions.values(), strict=True):
        own = array[result.subjects.get_loc("p151")]
        assert float(cell.inner_text()) == pytest.approx(own[:, 4].mean(), rel=0.05)
        strokes = cell.locator("line[opacity]").evaluate_all(
            "all => all.map(l => parseFloat(l.getAttribute('x1')))"
        )
        assert strokes == pytest.approx(50 + 50 * own[:, 4] / np.abs(own).max(), abs=0.3)

    page.fill("#explorer-search", "nobody")
    assert page.inner_text("#explorer-count") == "No subject matches."


def test_a_groups_name_finds_its_rows_before_any_id(show):
    page = show(report.render_report(patients()))
    page.select_option("#explorer-sort", "id")
    rows = ["130", "131", "132", "133", "134"]
    found = {"27": [*rows, "27"], "Group 27": rows, "patient 27": rows, "row 27": ["27"], "127": ["127"]}
    for typed, expected in found.items():
        page.fill("#explorer-search", typed)
        assert listed(page) == expected
    assert page.inner_text("#explorer-detail h3") == "Row 127 patient 26"


def test_a_group_without_subjects_is_not_mistaken_for_rows_with_its_digits(show):
    result = given(noisy(), subjects=range(1260, 1290), groups=np.arange(30) // 3)
    page = show(report.render_report(result))
    page.fill("#explorer-search", "27")
    assert listed(page) == []
    assert page.inner_text("#explorer-count").startswith("No group among the subjects has that name.")


def test_back_undoes_a_jump_to_a_section(show):
    page = show(report.render_report(linear()))
    page.get_by_role("link", name="Clusters").click()
    page.wait_for_function("scrollY > 1000")
    page.go_back()
    page.wait_for_function("document.querySelector('nav') && scrollY < 1000")


def test_scrolling_reaches_every_subject_and_says_whose_attributions_are_left_out(show, monkeypatch):
    monkeypatch.setattr(explorer, "_DETAIL_BYTES", 5000)
    page = show(report.render_report(given(noisy(subjects=90))))
    page.locator("#explorer-list button").last.scroll_into_view_if_needed()
    page.locator("#explorer-list button").nth(89).click()
    assert len(set(listed(page))) == 90
    assert "left out of this page" in page.inner_text("#explorer-detail")


def test_names_stay_text_inside_a_sandboxed_frame(show):
    page = show('<iframe sandbox="allow-scripts" width="1100" height="700"></iframe>')
    page.evaluate(
        """html => {
            document.querySelector("iframe").src = URL.createObjectURL(new Blob([html], {type: "text/html"}));
        }""",
        report.render_report(hostile()),
    )
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Subjects").click()
    assert frame.locator("body").evaluate("() => scrollY") > 1000
    page.evaluate("history.back()")
    page.frames[1].wait_for_function("document.querySelector('nav') && scrollY < 1000")
    frame.locator("#explorer-search").fill("</script>")
    text = frame.locator("#explorer-detail").inner_text()
    assert all(name in text for name in [SCRIPT, *NAMES])
    assert frame.locator("body").evaluate("() => window.broken") is None


def test_first_screen_fits_a_laptop(show):
    page = show(report.render_report(linear()), width=1280, height=720)
    advice = page.locator(".columns").bounding_box()
    assert advice["y"] + advice["height"] < 720


@pytest.mark.parametrize("width", [360, 768, 1280])
def test_long_names_and_many_sites_are_not_cut_off(show, width):
    names = [f"destrieux_rh_G_Ins_lg_and_S_cent_ins_{i}_{'厚さ' * (i % 4 * 4)}" for i in range(30)]
    arrays = {f"an_explainer_with_a_long_name_{i}": noisy(34, 4, 30, seed=i) for i in range(3)}
    result = given(arrays, features=names, sites=[f"UNIVERSITY_HOSPITAL_{i % 17}" for i in range(34)])
    page = show(report.render_report(result), width=width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CUT_OFF) == []
    assert "…" not in page.text_content("main")


def test_a_phone_shows_every_heading_of_a_table_but_for_the_checks(show):
    page = show(report.render_report(linear()), width=390)
    headings = page.locator("section > :not(details) table:not(.checks) thead th").filter(
        has_text=re.compile(".")
    )
    assert headings.count() == headings.filter(visible=True).count() > 20


def test_print_unfolds_everything_and_fits_the_paper(show):
    page = show(report.render_report(hostile()), width=688)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0
    assert page.locator(".signature").is_visible()
    assert not page.locator("#explorer-search").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert page.evaluate(SMALLEST) >= 7
    assert 3 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 14


def test_the_printed_signature_says_what_it_is_for(show):
    result = linear()
    page = show(report.render_report(result), width=688)
    about = f"{result.record.title}, audited {result.record.created[:10]}. Verdict: {result.verdict.status}."
    assert about not in page.inner_text("footer")
    page.emulate_media(media="print")
    assert about in page.inner_text("footer")


@pytest.mark.parametrize("width", [390, 1280])
def test_no_date_of_a_period_breaks_across_lines(show, width):
    page = show(report.render_report(dated_claims()), width=width)
    lines = page.locator("#drift .date").evaluate_all("all => all.map(date => date.getClientRects().length)")
    assert set(lines) == {1}
    assert page.locator("#drift .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_phone_does_not_label_the_zero_line_with_a_subjects_attribution(show):
    page = show(report.render_report(linear()), width=390)
    cell = page.locator("#explorer-detail .cell").first
    strip = cell.locator(".strip").bounding_box()
    start = cell.locator("small").evaluate(
        "node => { const text = new Range(); text.selectNodeContents(node); "
        "return text.getBoundingClientRect().left }"
    )
    assert start > strip["x"] + strip["width"] / 2


def test_notebook_view_restyles_nothing_around_it(show):
    around = '<div id="host"><h1>a</h1><p class="status pass card">b</p><ul><li>c</ul></div>'
    styles = """() => [...document.querySelectorAll("html, body, #host *")].map((node) => {
        const style = getComputedStyle(node);
        return [...style].filter((key) => !/size|height|origin/.test(key) || key == "font-size")
            .map((key) => style.getPropertyValue(key));
    })"""
    plain = show(around).evaluate(styles)
    page = show(around + linear()._repr_html_())
    assert page.inner_text("#verdict .status") == "Pass"
    assert page.evaluate(styles) == plain


@pytest.fixture(scope="module")
def found():
    options = QUICK | {"explainers": ["shap"], "effects": None, "subjects": 30, "cv": 2}
    return sa.remedies(Ridge(), *linear_table(), **options)


def test_the_candidates_share_one_scale_whether_or_not_they_have_an_interval(show, found):
    table = found.table.iloc[[0, 0]].assign(
        outcome="10th-percentile replicability too low",
        skill_change_low=[0, -0.2],
        skill_change_high=[0, 0.3],
    )
    tracks = show(replace(found, table=table).to_html(), width=1280).locator("td:nth-child(4) .track")
    first, second = (track.bounding_box() for track in tracks.all())
    assert (first["x"], first["width"]) == (second["x"], second["width"])


def test_no_status_runs_into_the_next_cell_of_the_remedies_page_on_a_phone(show, found):
    page = show(replace(found, table=found.table.assign(status="inconclusive")).to_html(), width=360)
    overflows = page.locator("td").evaluate_all("all => all.map(cell => cell.scrollWidth - cell.clientWidth)")
    assert max(overflows) <= 1


def test_comparison_page_fits_a_phone(show, tmp_path):
    candidates = {"last_years_model_with_a_long_name": linear(), "new": linear(noise=40)}
    path = report.write_comparison(sa.compare(candidates), candidates, tmp_path / "comparison.html")
    page = show(path.read_text("utf-8"), width=360)
    assert page.inner_text("#verdict .status") == "Fail"
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
