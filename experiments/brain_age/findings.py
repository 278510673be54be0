"""The write-up's tables and figure. All of them are aggregates: no subject appears."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import stability_audit as sa

_STABILITY = ["status", "intra_consistency", "replicability", "replicability_low", "replicability_high"]
_CAUSES = ["explainer_share", "seed_share", "data_share", "top_reason_survival"]
_COLOURS = {"shap": "#0072b2", "lime": "#e69f00"}


def print_replication(protocol: sa.AuditResult) -> None:
    _show("Accuracy", protocol.accuracy[["value", "low", "high", "p_value"]])
    _show("Stability", protocol.summary[_STABILITY + _CAUSES])
    _show("Intra-consistency by site", _by_site(protocol))
    _show("Comparison", protocol.comparisons.T)
    for name in protocol.explainers:
        print(f"\nClusters of {name}\n{protocol.clusters(name)}")
    age = _with_age(protocol)
    _show(
        "Features whose attribution follows age", age.groupby("explainer")["significant"].agg(["sum", "size"])
    )
    _show("Mean thickness", age[age["feature"].str.contains("MeanThickness")])
    by_region = age.dropna().groupby(["explainer", "measure", "side"])
    _show("By measure and hemisphere", by_region.agg(significant=("significant", "mean"), r=("r", "median")))
    _show("Strongest", age.sort_values("r", ascending=False).groupby("explainer").head(5))
    print(f"\n{protocol.verdict}\n{protocol.record.seconds}")


def print_follow_ups(lime: sa.AuditResult, shuffled: sa.AuditResult) -> None:
    _show("More LIME samples", lime.summary[_STABILITY + _CAUSES])
    _show("Their comparison", lime.comparisons[["first", "second", "difference", "p_value", "cohen_d"]])
    _show("Shuffled ages", shuffled.summary[_STABILITY + _CAUSES])
    _show("Accuracy on shuffled ages", shuffled.accuracy[["value", "p_value"]])


def print_gap(table: pd.DataFrame) -> None:
    _show("The gap", table.pivot_table("intra_consistency", "condition", "site", sort=False))
    errors = table[["mae", "training_mae"]].mul(table["subjects"], axis=0).groupby(table["condition"]).sum()
    _show("Its errors", errors.div(table.groupby("condition")["subjects"].sum(), axis=0))


def print_regions(audit: sa.AuditResult) -> None:
    _show("Stable features", audit.stable_features().query("selected or proxy_of != ''"))
    chosen = audit.stable_features().query("selected").index
    values, ranks = audit.local["inputs"][chosen], audit.feature_stability.loc["shap", "rank"][chosen]
    between = values.groupby(audit.cohort.design["site"]).transform("mean").var() / values.var()
    _show("The selected ones", pd.DataFrame({"rank": ranks, "variance between sites": between}))
    for name, members in audit.stable_features(sets=True).query("selected")["features"].items():
        print(f"Stable set {name}: {', '.join(members)}")
    follow = audit.associations.xs("target", level="covariate")["significant"]
    print(f"Follow age: {follow.sum()} of {len(follow)}")


def print_remedies(found: sa.Remedies, everywhere: sa.AuditResult) -> None:
    print(f"\nRemedies\n{found}")
    audits = {"original": found.original, "best": found.audit, "best, at every site": everywhere}
    _show("Before and after", _side_by_side(audits))
    print(everywhere.verdict)


def _side_by_side(audits: dict[str, sa.AuditResult]) -> pd.DataFrame:
    rows = {
        name: {**audit.accuracy["value"], **audit.summary.loc["shap", _STABILITY + _CAUSES]}
        for name, audit in audits.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def draw(protocol: sa.AuditResult, path: Path) -> None:
    figure, (sites, causes) = plt.subplots(1, 2, figsize=(10, 4.6), layout="constrained")
    by_site = _by_site(protocol).sort_values("shap")
    for (name, colour), claim, side in zip(_COLOURS.items(), (0.5, 0.4), ("above", "below"), strict=True):
        sites.plot(by_site[name], by_site.index, "o", color=colour, label=name.upper())
        sites.axvline(claim, color=colour, linestyle=":", label=f"published: {side} {claim}")
    sites.set(xlim=(0, 1), xlabel="Intra-consistency, mean over a site's subjects")
    sites.legend(loc="lower right", frameon=False)
    protocol.plot.causes(ax=causes)
    for ax in (sites, causes):
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _by_site(protocol: sa.AuditResult) -> pd.DataFrame:
    return protocol.by("site")["intra_consistency"].unstack("explainer")


def _with_age(protocol: sa.AuditResult) -> pd.DataFrame:
    table = protocol.associations.xs("target", level="covariate")[
        ["r", "r_within_site", "significant"]
    ].reset_index()
    parts = table["feature"].str.extract(r"_(?P<side>lh|rh)_.*_(?P<measure>area|thickness|volume)$")
    return table.join(parts)


def _show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.3g}'.format)}")
