"""The methods say what was done, and the files for a paper keep users' names whole and as text."""

import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from markupsafe import Markup
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import ShuffleSplit

import stability_audit as sa
from stability_audit.cli import main
from stability_audit.report.paper.markup import Table, latex
from tests.report.audits import given, noisy
from tests.samples import linear_table, quick_audit

LONG = "destrieux_lh_G_oc-temp_med-Parahip_thickness_at_the_second_visit"
NAMES = [LONG, r"[a] 50% & $x_1$ #\input{b}~^", "*c* | `d` <i>--e</i> 'é' \"f\""]
X, Y = linear_table()
ROWS = np.arange(len(X))


def letters(text):
    return re.sub(r"\s", "", text)


@pytest.fixture(scope="module")
def result():
    named = X.set_axis([*NAMES, "noise"], axis=1)
    return quick_audit(Ridge(), named, Y, refits=12, subjects=40, sites=ROWS % 2, effects=["ale"])


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    assert all(path.stat().st_size for path in result.to_paper(folder))
    return folder


def test_the_methods_hold_this_audits_figures_and_only_the_references_that_they_cite(result):
    text, references = result.methods().split("\n\nReferences\n")
    row = result.summary.iloc[0]
    assert f"{row.replicability:.2f} ({row.replicability_low:.2f} to {row.replicability_high:.2f})" in text
    assert f"NumPy {np.__version__}" in text and "12 refits" in text and "Each site was held out" in text
    assert f"3 features: {NAMES[0]}, {NAMES[1]} and {NAMES[2]}." in text
    assert "a variant of complementary-pairs" in text and "approximately bound" in text
    assert re.findall(r"(?m)^\w+", references) == ["Apley", "Lombardi", "Lundberg", "Shah"]


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({}, ["cross-validation, using 1 of the folds", "exact", "background of 10 rows"], ["group"]),
        (
            {"groups": ROWS // 4, "cv": 2},
            ["120 rows in 30 groups", "2-fold cross-validation.", "half of the training groups"],
            ["site"],
        ),
        ({"time": ROWS, "cv": 2}, ["in 2 periods", "only on earlier rows"], ["cross-validation"]),
        ({"sites": ROWS % 3, "cv": ShuffleSplit(1)}, ["from 3 sites", "by ShuffleSplit"], ["Each site"]),
        ({"subjects": linear_table(15, 1)[0]}, ["15 separate rows"], ["of the held-out rows"]),
        ({"resampling": sa.Subsample(0.8), "hold_seed": True}, ["random 80%", "without varying"], ["Shah"]),
        (
            {"explainers": sa.Lime(samples=200)},
            ["LIME (Ribeiro et al. 2016) with 200 samples"],
            ["Shapley", "background"],
        ),
        ({"explainers": sa.Shap(engine="sampler")}, ["Shapley"], ["LIME"]),
        (
            {"reason_codes": sa.ReasonCodes(2, "down", cutoff=1)},
            ["at or below a cutoff of 1 got up to 2 reasons", "lowered", "weakest rank", "could be subjects"],
            ["raised"],
        ),
    ],
    ids=["plain", "groups", "time", "splitter", "new rows", "subsample", "lime", "sampler", "reasons"],
)
def test_the_methods_follow_the_design(options, said, unsaid):
    text = quick_audit(Ridge(), X, Y, **options).methods()
    assert [words for words in said if words not in text] == []
    assert [words for words in [*unsaid, "nan", "None"] if re.search(rf"\b{words}", text)] == []


def test_the_methods_follow_the_task_and_the_refits_that_were_made(tmp_path):
    classes = quick_audit(
        LogisticRegression(), X, pd.qcut(Y, 3, labels=list("lmh")), positive="h", refits="auto"
    )
    text = classes.methods()
    assert "classification of 3 classes" in text and "of class h" in text and "AUC was" in text
    assert f"{classes.attributions['shap'].shape[1]} refits" in text and "until the verdict" in text
    classes.to_paper(tmp_path)
    assert "| h | a |" in (tmp_path / "tables" / "stable_by_class.md").read_text()
    counts = np.random.default_rng(0).poisson(np.exp(X["a"]))
    text = quick_audit(PoissonRegressor(), X, counts, exposure=np.ones(len(X))).methods()
    assert "rows' exposure" in text and "deviance was" in text


def test_accuracy_that_was_rounded_for_sharing_gets_no_false_digits(result):
    shared = result.shareable()
    text = shared.methods()
    printed = re.search(r"mean absolute error was ([\d.]+)", text)[1]
    assert printed == str(shared.accuracy.loc["mae", "value"]).removesuffix(".0")
    assert "rounded" in text and "rounded" not in result.methods()


def test_the_methods_of_a_survival_audit():
    text = quick_audit("linear", X, np.exp(-Y / 3), event=ROWS % 4 > 0).methods()
    assert "task survival" in text and "log hazard ratio" in text and "concordance was" in text


def test_given_attributions_claim_no_model(tmp_path):
    result = given(noisy(), pairs=None)
    assert not re.search("held|Replicability|Shah|Shapley", result.methods())
    assert tmp_path / "figures" / "importance.pdf" in result.to_paper(tmp_path)


@pytest.mark.parametrize("name", ["format-1", "format-2-shareable"])
def test_an_older_audit_has_its_methods(name):
    result = sa.load(Path(__file__).parents[1] / "result" / name)
    assert f"{result.record.refits} refits" in result.methods()


@pytest.mark.parametrize("figure", ["stable_features", "beeswarm"])
def test_figures_are_vectors_of_a_columns_width_with_whole_names(folder, figure):
    root = ElementTree.parse(folder / "figures" / f"{figure}.svg").getroot()
    assert float(root.get("width").removesuffix("pt")) == pytest.approx(89 / 25.4 * 72, abs=0.1)
    assert not root.findall(".//{*}image")
    texts = root.findall(".//{*}text")
    assert all(letters(name) in letters("".join(text.text for text in texts)) for name in NAMES)
    assert all(" 7px" in text.get("style") for text in texts)
    assert b"/Type3" not in (folder / "figures" / f"{figure}.pdf").read_bytes()


def test_names_stay_text_in_markdown(folder):
    page = MarkdownIt().enable("table").render((folder / "tables" / "stable_features.md").read_text())
    assert [
        Markup(cell).unescape() for cell in re.findall(r'<td style="text-align:left">(.*)</td>', page)
    ] == NAMES


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and Poppler"
)
def test_the_latex_compiles_and_prints_the_names(folder):
    subprocess.run(["pdflatex", "-halt-on-error", "audit.tex"], cwd=folder, capture_output=True, check=True)
    printed = subprocess.run(
        ["pdftotext", "-l", "1", "audit.pdf", "-"], cwd=folder, capture_output=True, text=True
    )
    assert letters(NAMES[1]) in letters(printed.stdout)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_the_names_of_biomarkers_compile(tmp_path):
    name = "Aβ42 ≥ 5 µg/m², TNF-α, ΔpCO₂, Ca²⁺, 10⁻⁶ Ω, λ, Me\N{COMBINING ACUTE ACCENT}nière"  # noqa: RUF001
    assert r"\beta}42" in latex(name)
    body = rf"\documentclass{{article}}\begin{{document}}{latex(name)}\end{{document}}"
    (tmp_path / "name.tex").write_text(body, encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "name.tex"], cwd=tmp_path, capture_output=True, check=True)


def test_a_shareable_paper_leaves_no_figure_of_subjects_from_an_earlier_one(result, folder, tmp_path):
    figures = shutil.copytree(folder, tmp_path / "paper") / "figures"
    (figures / "mine.pdf").write_text("mine")
    written = result.shareable().to_paper(figures.parent, overwrite=True)
    assert set(figures.iterdir()) - set(written) == {figures / "mine.pdf"}


def test_a_long_table_goes_on_in_further_floats():
    text = Table("Names", pd.DataFrame({"Name": [f"n{i}" for i in range(65)]})).as_latex("names")
    assert text.count(r"\begin{table*}") == 3 and len(re.findall(r"(?m)^n\d+ ", text)) == 65


def test_no_file_of_the_users_is_replaced_unasked(result, tmp_path):
    (tmp_path / "methods.tex").write_text("mine")
    with pytest.raises(sa.InputError, match=r"already holds 'methods\.tex'"):
        result.to_paper(tmp_path)
    with pytest.raises(sa.InputError, match="from 60 to 300 millimetres"):
        result.to_paper(tmp_path, width_mm=3.5)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_command_writes_a_paper_without_single_subjects(result, tmp_path, capsys):
    saved, out = str(result.save(tmp_path / "audit")), tmp_path / "paper"
    with pytest.raises(SystemExit) as ended:
        main(
            ["paper", saved, "--out", str(out), "--shareable", "--expected-false", "0.5", "--width-mm", "183"]
        )
    assert not ended.value.code
    assert "false selections by 0.5" in " ".join(capsys.readouterr().out.split())
    assert (out / "figures" / "sites.pdf").exists() and not (out / "figures" / "beeswarm.pdf").exists()


def test_the_methods_name_the_libraries_of_the_model_and_none_that_was_only_imported():
    lightgbm = pytest.importorskip("lightgbm")
    small, named = lightgbm.LGBMRegressor(n_estimators=3), f"lightgbm {lightgbm.__version__}"

    def train(X, y):
        return lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, y), 3)

    for model in (VotingRegressor([("a", Ridge()), ("b", small)]), sa.Averaged(small, members=2), train):
        assert named in quick_audit(model, X, Y, refits=2, cv=2).methods()
    for other in (quick_audit(Ridge(), X, Y, refits=2, cv=2), given(noisy())):
        assert "lightgbm" in other.record.versions and "lightgbm" not in other.methods()
