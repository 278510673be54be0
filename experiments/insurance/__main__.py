"""From a Poisson booster to a tariff on French motor claims.

    python -m experiments.insurance --data DIR

DIR holds freMTPL2freq.csv.gz: the table of that name from the R package CASdatasets, or OpenML data set
41214, saved as CSV. The tables are printed, and the figures go to reports/insurance/.
"""

import argparse
from pathlib import Path

import pandas as pd

from experiments.insurance import studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=["samples", "whole"])
    parser.add_argument("--figures", type=Path, default=Path("reports/insurance"))
    parser.add_argument(
        "--out", type=Path, help="a folder for the whole table's audit, which a second run opens"
    )
    parser.add_argument("--n-jobs", type=int, default=-1)
    arguments = parser.parse_args()

    table = pd.read_csv(arguments.data / "freMTPL2freq.csv.gz", index_col="IDpol")
    # The few larger values look like errors.
    table = table.assign(ClaimNb=table["ClaimNb"].clip(upper=4), Exposure=table["Exposure"].clip(upper=1))
    # Rows that agree in every feature may be one policy, so they stay on one side of every split.
    table["profile"] = table.groupby(list(table.columns.drop(["ClaimNb", "Exposure"]))).ngroup()
    if arguments.only != "whole":
        studies.samples(table, arguments.n_jobs)
    if arguments.only != "samples":
        studies.whole(table, arguments.n_jobs, arguments.out, arguments.figures)


if __name__ == "__main__":
    main()
