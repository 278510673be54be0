"""Are planted clusters found, is one cloud left whole, and do the Jaccard values equal those of R's fpc?

python -m experiments.calibration.clusters [--trials 50]
"""

import argparse
import io
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.timing import print_table
from stability_audit.data.schema import Floats, Ints
from stability_audit.stats.clusters import Clusters, cluster_tables
from stability_audit.stats.clusters.selection import STABLE_JACCARD, draw_resamples, jaccard, k_medoids
from stability_audit.stats.evidence import Cohort, Evidence

SUBJECTS = 150
VISITS = np.arange(SUBJECTS) // 10


def clusters_of(vectors: Floats, seed: int = 0, **design: Ints) -> Clusters:
    subjects, features = map(pd.RangeIndex, vectors.shape)
    cohort = Cohort(subjects, features, pd.DataFrame({"fold": 0, **design}, index=subjects))
    return Clusters.of(cluster_tables(Evidence(np.stack([vectors] * 2, axis=1)), cohort, seed))


def planted(
    rng: np.random.Generator, sizes: list[int], features: int = 30, noise: float = 0.7
) -> tuple[Floats, Ints]:
    """Subjects of any overall size around random centres, and the centre of each."""
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = rng.normal(size=(len(sizes), features))[labels]
    scales = rng.lognormal(sigma=0.3, size=(len(labels), 1))
    return scales * (centres + noise * rng.normal(size=centres.shape)), labels


def cloud(rng: np.random.Generator, features: int = 30, decay: float = 0) -> Floats:
    return rng.normal(size=(SUBJECTS, features)) / np.arange(1, features + 1) ** decay


PLANTED: dict[str, Callable[[np.random.Generator], tuple[Floats, Ints]]] = {
    "2 equal": lambda rng: planted(rng, [75, 75]),
    "3 of 100, 35 and 15": lambda rng: planted(rng, [100, 35, 15]),
    "6 equal": lambda rng: planted(rng, [25] * 6),
    "4 in 703 features": lambda rng: planted(rng, [38] * 4, features=703, noise=2),
    "3 in 8 features": lambda rng: planted(rng, [50] * 3, features=8, noise=0.3),
    "3 that overlap": lambda rng: planted(rng, [50] * 3, noise=1.5),
}
CLOUDS: dict[str, Callable[[np.random.Generator], Floats]] = {
    "round": cloud,
    "a few leading features": lambda rng: cloud(rng, decay=1),
    "one leading feature": lambda rng: cloud(rng, decay=3),
    "off centre": lambda rng: cloud(rng, decay=1) + 0.5 * rng.normal(size=30),
    "4 features": lambda rng: cloud(rng, features=4, decay=0.5),
    "703 features": lambda rng: cloud(rng, features=703, decay=0.7),
    "heavy tails": lambda rng: cloud(rng, decay=1) / np.sqrt(rng.chisquare(3, (SUBJECTS, 1))),
    "uniform": lambda rng: rng.uniform(-1, 1, (SUBJECTS, 30)) / np.arange(1, 31),
    "skewed": lambda rng: (rng.exponential(size=(SUBJECTS, 30)) - 1) / np.arange(1, 31),
    "15 patients, 10 visits each": lambda rng: cloud(rng, decay=1)[VISITS] + 0.3 * cloud(rng, decay=1),
}


def reference_distances() -> Floats:
    """Three loose clusters. NumPy never changes the stream of RandomState, so R's answers stay valid."""
    state = np.random.RandomState(0)
    vectors = state.normal(size=(3, 10))[np.arange(90) % 3] + 1.1 * state.normal(size=(90, 10))
    distances = 1 - np.corrcoef(vectors)
    np.fill_diagonal(distances, 0)
    return distances


def our_jaccard(k: int, resamples: int) -> pd.Series:
    distances = reference_distances().astype(np.float32)
    medoids, labels = k_medoids(distances, k)
    draws = draw_resamples(np.arange(len(labels)), resamples, np.random.default_rng(0))
    return pd.Series(jaccard(distances, labels, draws), index=medoids)


def fpc_jaccard(k: int, resamples: int) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "distances.csv")
        np.savetxt(path, reference_distances(), delimiter=",")
        command = ["Rscript", Path(__file__).with_name("clusterboot.R"), path, k, resamples]
        printed = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
    return pd.read_csv(io.StringIO(printed), index_col="medoid")


def planted_rows(trials: int) -> Iterator[list[str]]:
    for name, make in PLANTED.items():
        scores, told_k = [], []
        for seed in range(trials):
            vectors, truth = make(np.random.default_rng([3, seed]))
            scores.append(adjusted_rand_score(truth, clusters_of(vectors, seed).labels))
            _, labels = k_medoids((1 - np.corrcoef(vectors)).astype(np.float32), int(truth.max()) + 1)
            told_k.append(adjusted_rand_score(truth, labels))
        yield [
            name,
            f"{np.mean(scores):.2f}",
            f"{np.mean(np.array(scores) >= 0.9):.0%}",
            f"{np.mean(told_k):.2f}",
        ]


def cloud_rows(trials: int) -> Iterator[list[str]]:
    for name, make in CLOUDS.items():
        design = {"group": VISITS} if "visits" in name else {}
        found = [
            clusters_of(make(np.random.default_rng([4, seed])), seed, **design) for seed in range(trials)
        ]
        whole = np.mean([clusters.k == 1 for clusters in found])
        passed = np.mean([clusters.best.jaccard.min() >= STABLE_JACCARD for clusters in found])
        yield [name, f"{whole:.0%}", f"{passed:.0%}"]


def fpc_rows(resamples: int = 1000) -> Iterator[list[object]]:
    for k in (3, 4, 5):
        ours = our_jaccard(k, resamples)
        for medoid, (theirs, error) in fpc_jaccard(k, resamples).iterrows():
            yield [k, medoid, f"{ours.get(medoid, np.nan):.3f}", f"{theirs:.3f}", f"{error:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    trials = parser.parse_args().trials
    print_table(
        ["Planted clusters", "Mean adjusted Rand index", "At least 0.9", "Mean, told the true k"],
        planted_rows(trials),
    )
    print()
    print_table(["One cloud", "k = 1", "Best partition passes Jaccard alone"], cloud_rows(trials))
    print()
    print_table(["k", "Medoid", "Jaccard", "fpc::clusterboot", "Its standard error"], fpc_rows())


if __name__ == "__main__":
    main()
