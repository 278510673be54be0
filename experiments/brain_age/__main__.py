"""Reproduces the brain-age study, and prints the tables of reports/brain-age.md.

python -m experiments.brain_age --data DIR      (DIR holds abide_raw/; run it again to resume)
"""

import argparse
from pathlib import Path

from experiments.brain_age import findings, regions
from experiments.brain_age.audits import Study
from experiments.brain_age.cohort import build_cohort


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("audits/brain-age"))
    parser.add_argument("--figure", type=Path, default=Path("reports/brain-age.png"))
    parser.add_argument("--regions", type=Path, default=Path("reports/brain-age-regions.png"))
    parser.add_argument("--refits", type=int, default=100)
    parser.add_argument("--n-jobs", type=int, default=-1)
    parser.add_argument("--grid-search", action="store_true", help="tune inside every fit: 90 more fits each")
    arguments = parser.parse_args()
    study = Study(build_cohort(arguments.data / "abide_raw"), arguments.out, arguments.n_jobs)
    protocol = study.protocol(arguments.refits, grid_search=arguments.grid_search)
    findings.print_replication(protocol)
    findings.draw(protocol, arguments.figure)
    findings.print_follow_ups(study.more_lime_samples(), study.shuffled_ages())
    findings.print_gap(study.gap())
    found, everywhere = study.remedies()
    findings.print_remedies(found, everywhere)
    findings.print_regions(everywhere)
    regions.draw(everywhere, arguments.regions)


if __name__ == "__main__":
    main()
