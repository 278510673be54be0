"""Builds the cohort's table from the public ABIDE I files. reports/brain-age.md says where to get them.

python -m experiments.brain_age.cohort DIR      (writes the table beside DIR/abide_raw)
"""

import sys
import tarfile
from pathlib import Path

import pandas as pd

_HEMISPHERES = ("lh", "rh")
_MEASURES = ("area", "thickness", "volume")


def build_cohort(folder: Path) -> pd.DataFrame:
    """Male controls whose scans passed quality control: `site`, `age` and the FreeSurfer measures."""
    people = pd.read_csv(folder / "Phenotypic_V1_0b_preprocessed1.csv", index_col="FILE_ID")
    passed = people[["qc_rater_1", "qc_anat_rater_3", "qc_func_rater_3"]].eq("OK").all(axis=1)
    passed &= people[["qc_anat_rater_2", "qc_func_rater_2"]].isin(["OK", "maybe"]).all(axis=1)
    people = people[passed & (people["SEX"] == 1) & (people["DX_GROUP"] == 2)]
    about = pd.DataFrame(
        {"site": people["SITE_ID"].str.replace(r"_[12]$", "", regex=True), "age": people["AGE_AT_SCAN"]}
    )
    table = about.join(_measures(folder / "stats.tar.gz"), how="inner").rename_axis("subject")
    return table.loc[:, table.nunique() > 1]


def _measures(archive: Path) -> pd.DataFrame:
    with tarfile.open(archive) as files:

        def read(name: str, prefix: str) -> pd.DataFrame:
            return pd.read_csv(files.extractfile(name), sep="\t", index_col=0).add_prefix(prefix)

        kinds = [(side, measure) for side in _HEMISPHERES for measure in _MEASURES]
        desikan = [read(f"{side}.aparc_table_{measure}.tsv", "dk_") for side, measure in kinds]
        destrieux = [
            read(f"aparc.a2009s/{side}.aparc.a2009s_table_{measure}.tsv", "destrieux_")
            for side, measure in kinds
        ]
        table = pd.concat([*desikan, read("aseg_table.tsv", "aseg_"), *destrieux], axis=1)
    # The Destrieux atlas repeats each hemisphere's totals.
    return table.loc[:, ~table.columns.str.match(r"destrieux_.*(WhiteSurfArea|MeanThickness)")]


if __name__ == "__main__":
    data = Path(sys.argv[1])
    build_cohort(data / "abide_raw").to_csv(data / "abide1_male_controls_378.csv.gz")
