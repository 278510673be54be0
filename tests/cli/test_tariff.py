"""The `tariff` command."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from stability_audit.cli import main

FLAGS = "--target claims --exposure years --model linear --refits 2 --subjects 10 --n-jobs 1 --no-track"


@pytest.fixture
def tariff(tmp_path, monkeypatch, capsys):
    rng, rows = np.random.default_rng(0), 3000
    table = pd.DataFrame({"Age": rng.integers(18, 80, rows), "zone": rng.choice(["=a", "b", "c+"], rows)})
    table = table.assign(power=rng.normal(size=rows), sex=rng.choice(["f", "m"], rows), years=2.0)
    table["ended"] = rng.integers(2, size=rows)
    table["claims"] = rng.poisson(2.0 ** (table["Age"] < 30) * 1.5 ** (table["sex"] == "m"))
    monkeypatch.chdir(tmp_path)
    table.to_csv("policies.csv", index=False)

    def run(flags):
        with pytest.raises(SystemExit) as stopped:
            main(f"tariff policies.csv {FLAGS} --explainers shap --out audit {flags}".split())
        return stopped.value.code, " ".join("".join(capsys.readouterr()).split())

    return run


def test_it_writes_the_tariff_that_flags_and_keys_ask_for(tariff, tmp_path):
    (tmp_path / "wishes.toml").write_text('bands = ["age=30,50", "zone==a+b,c+"]\nmax_pairs = 0')
    code, said = tariff("--config wishes.toml --exclude sex --include power --save motor.xlsx")
    assert code == 0
    assert "600 rows are set aside" in said
    assert "a lower deviance is better" in said
    header, *lines = openpyxl.load_workbook("motor.xlsx")["rating_table"].values
    table = pd.DataFrame(lines, columns=header)
    assert set(table["term"]) == {"base", "Age", "zone", "power"}
    assert table["exposure"][0] == 2 * 2400
    factors = table.drop_duplicates("level").set_index("level")["factor"]
    assert factors["under 30"] == pytest.approx(2, rel=0.1)
    assert factors["=a"] == factors["b"] != factors["c+"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--bands age", "COL=A,B"),
        ("--bands age=50,30", "rising"),
        ("--save motor.csv", "motor.xlsx"),
        ("--event ended", "score for survival"),
    ],
)
def test_bad_flags_stop_it_before_the_audit(tariff, tmp_path, flags, message):
    code, said = tariff(flags)
    assert code == 2
    assert message in said
    assert not (tmp_path / "audit").exists()
