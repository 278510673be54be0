import importlib.util
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold

import stability_audit as sa
from stability_audit.cli import main
from stability_audit.cli.run import run
from tests.samples import linear_table, quick_audit

QUICK = "--explainers shap --refits 8 --subjects 40 --effects none --n-jobs 1 --no-track --no-progress"
RUN = f"run table.csv --target y --id id --drop noise {QUICK}"
AUDIT = inspect.signature(sa.audit)
DOCS = Path(__file__).parents[2] / "docs/reference"
TRAINING = """
from pathlib import Path
from sklearn.linear_model import Ridge

calls = []

def train(X, y):
    calls.append(1)
    if len(calls) == 5 and Path("interrupt").exists():
        raise KeyboardInterrupt
    return Ridge().fit(X, y)

def broken(X, y):
    return {}["no such key"]
"""


def write_table(folder):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(240, 5)), columns=["a", "b", "c", "[bold]d[/x]", "\x1b[2J年齢"])
    table["y"] = table @ [3, -2, 1, 0.5, 0] + rng.normal(size=240) * 0.3
    table["noise"] = rng.normal(size=240)
    table.index = [f"{row:04}" for row in range(240)]
    table.to_csv(folder / "table.csv", index_label="id")
    (folder / "training.py").write_text(TRAINING)
    return table


def exit_code(line):
    with pytest.raises(SystemExit) as stop:
        main(shlex.split(line))
    return stop.value.code


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    write_table(tmp_path)
    monkeypatch.chdir(tmp_path)

    def cli(line):
        code = exit_code(line)
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return cli


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """An audit of a real signal in `good`, and one of noise in `bad`."""
    folder = tmp_path_factory.mktemp("saved")
    table = write_table(folder)
    table.assign(y=table["noise"]).to_csv(folder / "noise.csv", index_label="id")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert exit_code(f"{RUN} --model linear --out good") == 0
        Path("useful.toml").write_text("min_skill = 0.2")
        noise = f"run noise.csv --target y --id id --drop noise {QUICK} --refits 12 --policy useful.toml"
        assert exit_code(f"{noise} --model forest --out bad") == 0
    return folder


@pytest.fixture
def passed(cli, monkeypatch):
    """The arguments with which a command line calls `audit`."""
    calls = []
    monkeypatch.setattr(sa, "audit", lambda **arguments: calls.append(arguments))

    def passed(line):
        done = cli(f"{line} --dry-run")
        assert done.code == 0, done.err
        AUDIT.bind(**calls[-1])
        return calls[-1]

    return passed


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from stability_audit.cli import main\n"
        "try: main(['run', '--help'])\n"
        "finally: print({'numpy', 'pandas', 'sklearn'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")


@pytest.mark.parametrize(
    ("command", "unused"), [("gate", "scipy.special scipy.sparse"), ("compare", "scipy.stats")]
)
def test_a_saved_audit_is_judged_without_what_only_making_one_needs(tmp_path, command, unused):
    folder = str(quick_audit("linear", *linear_table()).save(tmp_path / "audit"))
    heavy = {"sklearn", "matplotlib", "jinja2", "joblib", *unused.split()}
    script = (
        "import sys; from stability_audit.cli import main\n"
        "try: main(sys.argv[1:])\n"
        f"finally: print({heavy} & set(sys.modules))"
    )
    words = [command, *[folder] * (1 if command == "gate" else 2)]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode != 2
    assert done.stdout.endswith("set()\n")


def test_every_option_of_audit_has_a_flag_with_the_same_default(passed):
    options = AUDIT.parameters
    assert set(options) - set(inspect.signature(run).parameters) == {"X", "y"}
    arguments = passed("run table.csv --target y --model linear")
    assert arguments.pop("track") == sa.Tracking()
    for name in set(arguments) - {"model", "X", "y", "out", "dry_run"}:
        assert arguments[name] == options[name].default, name


def test_every_flag_is_in_the_manual():
    manual = (DOCS / "command-line.md").read_text(encoding="utf-8") + (DOCS / "files.md").read_text(
        encoding="utf-8"
    )
    flags = set(inspect.signature(run).parameters) - {"context", "data", "client"} | {"scheduler"}
    assert [flag for flag in flags if not re.search(f"--(no-)?{flag.replace('_', '-')}\\b", manual)] == []


def test_flags_become_the_objects_that_audit_takes(passed):
    joblib.dump(Ridge(alpha=7), "shipped.joblib")
    arguments = passed(
        "run table.csv --target Y --id id --model training.py:train --fitted shipped.joblib --subjects all "
        "--cv sklearn.model_selection:GroupKFold --resampling subsample:0.7 --background table.csv "
        "--explainers lime,training.py:broken --feature-sets ab=A,b --scheduler there --experiment mine"
    )
    assert arguments["model"].__name__ == "train"
    assert arguments["fitted"].alpha == 7
    assert arguments["subjects"] is None
    assert isinstance(arguments["cv"], GroupKFold)
    assert arguments["resampling"] == sa.Subsample(0.7)
    pd.testing.assert_frame_equal(arguments["background"], arguments["X"])
    assert [arguments["explainers"][0], *arguments["explainers"][1]] == ["lime", "broken"]
    assert arguments["feature_sets"] == {"ab": ["a", "b"]}
    assert (arguments["client"], arguments["track"]) == ("there", sa.Tracking(experiment="mine"))


def test_the_manuals_configuration_is_read_and_flags_win(passed):
    example = re.search(
        r"```toml\n(.*?)```", (DOCS / "command-line.md").read_text(encoding="utf-8"), re.DOTALL
    )
    Path("audit.toml").write_text(example[1])
    Path("visits.csv").write_text("patient,notes,height,weight,age,score\n1,x,170,70,30,1\n2,y,160,50,40,2\n")
    arguments = passed("run --config audit.toml --model mlp --feature-sets body=height,age")
    assert list(arguments["X"]) == ["height", "weight", "age"]
    assert (arguments["model"], arguments["refits"], arguments["track"].read_only) == ("mlp", 40, True)
    assert arguments["policy"] == {"min_replicability": 0.8}
    assert arguments["feature_sets"] == {"body": ["height", "age"]}
    assert passed("run --config audit.toml")["feature_sets"] == {"size": ["height", "weight"]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("refit = 3", "Did you mean 'refits'"),
        ("seed = 2.5", "--seed"),
        ("seed = [1, 2]", "takes one value"),
        ("seed = ", "Cannot read the configuration"),
    ],
)
def test_a_bad_configuration_is_named(cli, line, message):
    Path("audit.toml").write_text(line)
    done = cli(f"{RUN} --model linear --config audit.toml")
    assert done.code == 2
    assert message in done.err


def test_run_saves_what_the_library_computes_and_says_where(cli):
    done = cli(f"{RUN} --model linear")
    assert (done.code, done.err) == (0, "")
    (folder,) = Path("audits").iterdir()
    assert f"Saved in {folder}\n" in done.out
    assert (folder / "report.html").exists()
    assert "a, b, c, [bold]d[/x], \\x1b[2J年齢" in done.out
    assert "Verdict for shap: pass" in done.out

    table = write_table(Path())
    quick = {"explainers": "shap", "refits": 8, "subjects": 40, "effects": None, "n_jobs": 1, "track": False}
    expected, result = sa.audit("linear", table.iloc[:, :5], table["y"], **quick), sa.load(folder)
    assert list(result.subjects) == list(expected.subjects)
    np.testing.assert_array_equal(result.attributions["shap"], expected.attributions["shap"])


@pytest.mark.filterwarnings("default::stability_audit.errors.AuditWarning")
def test_a_dry_run_warns_of_suspect_columns_and_saves_nothing(cli):
    done = cli(f"run table.csv --target y --model linear {QUICK} --dry-run")
    assert done.code == 0
    assert "Column 'id' looks like an id" in done.err
    assert not Path("audits").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model forrest", "Did you mean 'forest'"),
        ("--model linear --groups patient", "Unknown column for --groups: 'patient'"),
        ("--model linear --resume", "--out DIR"),
        ("--model linear --resampling subsample", "subsample:0.8"),
        ("--model absent.py:model", "no file 'absent.py'"),
        ("--model linear --fitted absent.joblib", "Cannot load the model"),
        ("--model linear --drop a --drop b --drop c", "at least three"),
    ],
)
def test_bad_input_is_one_message(cli, flags, message):
    done = cli(f"{RUN} {flags}")
    assert done.code == 2
    assert message in done.err
    assert done.err.count("\n") == 1
    assert not Path("audits").exists()


def test_a_failing_fit_shows_the_users_own_traceback(cli):
    done = cli(f"{RUN} --model training.py:broken")
    assert done.code == 2
    assert re.search(r'(?s)Training failed in .*fold.*training.py", line 14, in broken.*KeyError', done.err)


def test_an_unforeseen_error_is_not_taken_for_a_failed_gate(cli, monkeypatch):
    monkeypatch.setattr("stability_audit.api.saved.load_audit", lambda location: 1 / 0)
    done = cli("gate anywhere")
    assert done.code == 2
    assert "ZeroDivisionError" in done.err


def test_an_interrupt_prints_a_command_that_finishes_the_audit(cli):
    Path("interrupt").touch()
    stopped = cli(f"{RUN} --model training.py:train --overwrite")
    assert stopped.code == 130
    Path("interrupt").unlink()
    assert cli(stopped.out.splitlines()[-1].removeprefix("  stability-audit ")).code == 0
    (folder,) = Path("audits").iterdir()
    assert cli(f"{RUN} --model training.py:train --out whole").code == 0
    np.testing.assert_array_equal(sa.load(folder).attributions["shap"], sa.load("whole").attributions["shap"])


def test_gate_exits_with_the_verdict(cli, saved):
    assert cli(f"gate {saved}/good").code == 0
    assert cli(f"gate {saved}/bad --junit ci/gate.xml").code == 1
    assert ElementTree.parse("ci/gate.xml").findall(".//failure")
    median = sa.load(saved / "good").summary.loc["shap", "replicability_median"]
    Path("policy.toml").write_text(f"min_replicability = {median}")
    assert cli(f"gate {saved}/good --policy policy.toml").code == 3
    assert cli("gate nowhere").code == 2


@pytest.mark.parametrize(
    "command",
    [
        "report {0}/good --out",
        "compare {0}/good {0}/good --out",
        "gate {0}/good --junit",
        "compare {0}/good {0}/good --junit",
    ],
)
def test_an_output_replaces_its_own_kind_and_nothing_else_unasked(cli, saved, command):
    command = command.format(saved)
    Path("data.csv").write_text("mine")
    assert cli(f"{command} data.csv").code == 2
    assert Path("data.csv").read_text() == "mine"
    assert [cli(f"{command} {rest}").code for rest in ("data.csv --overwrite", "data.csv", ".")] == [0, 0, 2]


def test_a_comparison_does_not_replace_a_report_nor_a_report_the_users_page(cli, saved):
    shutil.copytree(saved / "good", "good")
    assert cli("compare good good --out good/report.html").code == 2
    Path("good/report.html").write_text("<!doctype html><title>Mine</title>")
    assert cli("report good").code == 2


@pytest.mark.parametrize(("flag", "form"), [("", "subjects"), ("--no-include-subjects", "shareable")])
def test_a_logged_audit_gates_and_compares_in_either_form(cli, saved, flag, form):
    run = cli(f"log {saved}/good {flag}").out.split()[-1]
    assert sa.load(run).form == form
    assert cli(f"gate {run}").code == 0
    assert cli(f"compare {saved}/good {run} --out page.html").code in (0, 3)
    assert ("not paired" in Path("page.html").read_text(encoding="utf-8")) == (form == "shareable")


def test_a_table_of_changes_is_not_replaced_unasked(cli, saved):
    line, table = f"compare {saved}/good {saved}/good --changes changes.csv", Path("changes.csv")
    assert cli(line).code == 0
    written = table.read_bytes()
    assert set(pd.read_csv(table, dtype=str)["subject"]) == set(sa.load(saved / "good").subjects)
    table.write_bytes(annotated := written + b"checked by me\n")
    assert cli(f"{line} --out page.html").code == 2
    assert table.read_bytes() == annotated and not Path("page.html").exists()
    assert cli(f"{line} --overwrite").code == 0 and table.read_bytes() == written


def test_compare_fails_a_less_stable_successor(cli, saved):
    shaky = RUN.replace("--drop noise", "--drop a --drop b --drop c")
    assert cli(f"{shaky} --refits 12 --model forest --out shaky").code == 0
    assert cli(f"compare shaky {saved}/good --out page.html --allow-change").code == 0
    assert "good" in Path("page.html").read_text(encoding="utf-8")
    assert cli(f"compare {saved}/good shaky --allow-change").code == 1
    assert cli(f"compare shaky {saved}/good").code == 1
    assert cli(f"compare {saved}/good").code == 2


def test_report_rebuilds_the_page_and_exports_tables(cli, saved):
    assert cli(f"report {saved}/good --out pages/new.html --csv tables").code == 0
    assert "<html" in Path("pages/new.html").read_text(encoding="utf-8")
    assert "replicability" in pd.read_csv("tables/summary.csv")


def test_a_logged_audit_can_be_gated_by_its_run(cli, saved):
    logged = cli(f"log {saved}/bad")
    assert logged.code == 0, logged.err
    assert cli(f"gate {logged.out.split()[-1]}").code == 1


def test_the_demo_audits_real_data(cli):
    done = cli("demo --refits 4 --n-jobs 1 --no-track --out demo")
    assert done.code == 0, done.err
    assert "bmi" in sa.load("demo").features


def test_an_export_replaces_no_file_unasked(cli, saved):
    Path("subjects.csv").write_text("my patients")
    refused = cli(f"report {saved}/good --csv .")
    assert (refused.code, Path("subjects.csv").read_text()) == (2, "my patients")
    assert "--overwrite" in refused.err
    assert cli(f"report {saved}/good --csv . --overwrite").code == 0
    assert "replicability" in pd.read_csv("subjects.csv")


def test_new_subjects_bring_their_groups_and_by_columns(passed):
    Path("visits.csv").write_text("patient,sex,a,b,c,y\n01,f,1,2,3,1\n02,m,2,3,4,2\n")
    Path("new.csv").write_text("Patient,sex,a,b,c\n02,m,5,6,7\n")
    arguments = passed(
        "run visits.csv --target y --model linear --groups patient --by sex --drop sex --subjects new.csv"
    )
    assert arguments["subjects"].to_dict("records") == [{"a": 5, "b": 6, "c": 7, "patient": "02"}]
    assert arguments["by"].to_dict("records") == [{"sex": "m"}]


def test_notes_from_the_fits_are_shown(cli):
    done = cli(f"{RUN} --model mlp --refits 2")
    assert "approximat" in " ".join(sa.load(next(Path("audits").iterdir())).record.notes)
    assert re.search("(?s)note +shap: .*approximat", done.out)


def test_model_uris_come_from_the_named_store_even_if_nothing_is_logged(cli):
    import mlflow

    table, store = write_table(Path()), f"sqlite:///{Path('own.db').absolute()}"
    former = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    mlflow.set_tracking_uri(store)
    try:
        with mlflow.start_run():
            model = Ridge(alpha=7).fit(table.iloc[:, :5], table["y"])
            options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
            mlflow.sklearn.log_model(model, "model", registered_model_name="risk", **options)
    finally:
        mlflow.set_tracking_uri(former)
    done = cli(
        f"{RUN} --model models:/risk/1 --fitted models:/risk/latest --tracking-uri {store} --out audit"
    )
    assert done.code == 0, done.err
    result = sa.load("audit")
    assert (result.record.model_settings["alpha"], result.record.model_uri) == ("7", "models:/risk/1")
    assert result.table("subjects")["shipped_agreement"].min() > 0.9
    assert "MLFLOW_TRACKING_URI" not in os.environ


def test_a_file_reaches_dask_workers_that_lack_it(cli):
    from distributed import LocalCluster

    Path("code").mkdir()
    Path("code/own_settings.py").write_text("ALPHA = 3\n")
    Path("code/own_training.py").write_text(
        "import own_settings\nfrom sklearn.linear_model import Ridge\n"
        "def train(X, y):\n    return Ridge(own_settings.ALPHA).fit(X, y)\n"
    )
    line = f"{RUN} --model code/own_training.py:train"
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        done = cli(f"{line} --scheduler {cluster.scheduler_address} --out there")
        assert done.code == 0, done.err
        with cluster.get_client() as client:
            assert client.submit(importlib.util.find_spec, "own_training").result() is None
    assert cli(f"{line} --out here").code == 0
    np.testing.assert_array_equal(sa.load("there").attributions["shap"], sa.load("here").attributions["shap"])


def test_input_noise_comes_from_flags_or_a_toml_table(cli):
    quick = "run table.csv --id id --target y --model linear --refits 4 --subjects 30 --explainers shap"
    quick += " --effects none --n-jobs 1 --no-track"
    Path("noise.toml").write_text('[input_noise]\nA = 0.5\nb = "5%"\n')
    said = cli(f"{quick} --out flags --input-noise A=0.5 --input-noise b=5%").out
    assert "another background" in said and "noise in the inputs" in said
    cli(f"{quick} --out file --config noise.toml")
    first, second = sa.load("flags"), sa.load("file")
    assert first.record.settings["input_noise"] == {"a": 0.5, "b": "5%"}
    pd.testing.assert_frame_equal(first.sources, second.sources)
    assert "Give 'auto', or" in cli(f"{quick} --input-noise 0.5").err
