"""DeepSHAP against shap's DeepExplainer, from the PyTorch module to the values."""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import shap
import torch
from torch import nn

from benchmarks.timing import print_table, print_versions, timed
from stability_audit.explainers.explanation import explain

BACKGROUND = 100
REPEATS = 9
STUDY = [703, 512, 512, 512, 512, 1]


def network(widths: list[int], activation: type = nn.ReLU) -> nn.Sequential:
    torch.manual_seed(0)
    layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), activation())]
    return nn.Sequential(*layers[:-1])


def brain_age(folder: Path, epochs: int = 100) -> tuple[nn.Sequential, torch.Tensor]:
    """The study's network, trained with its optimiser, and the shuffled table."""
    table = pd.read_csv(folder / "abide1_male_controls_378.csv.gz").sample(frac=1, random_state=0)
    X = torch.tensor(table.drop(columns=["subject", "site", "age"]).to_numpy(np.float32))
    X, age = (X - X.mean(0)) / X.std(0), torch.tensor(table[["age"]].to_numpy(np.float32))
    module = network(STUDY)
    optimiser = torch.optim.SGD(module.parameters(), lr=5e-5, momentum=0.9)
    for _ in range(epochs):
        for batch in (100 + torch.randperm(len(X) - 100)).split(32):
            optimiser.zero_grad()
            nn.functional.huber_loss(module(X[batch]), age[batch]).backward()
            optimiser.step()
    return module, X


def compared(name: str, module: nn.Sequential, X: torch.Tensor, subjects: int) -> list[object]:
    rows, background = X[:subjects], X[-BACKGROUND:]
    ours, answer = timed(lambda: explain(module, rows.numpy(), background.numpy()), REPEATS)
    theirs, values = timed(
        lambda: shap.DeepExplainer(module, background).shap_values(rows, check_additivity=False), REPEATS
    )
    difference = np.abs(answer.values - values[..., 0]).max() / np.abs(values).max()
    times = [f"{seconds * 1000:.0f} ms" for seconds in (theirs, ours, products(module, subjects))]
    return [name, subjects, *times, f"{theirs / ours:.1f}x", f"{difference:.0e}"]


def products(module: nn.Sequential, subjects: int) -> float:
    """The time of one matrix product for each hidden layer and pair of rows, and nothing else."""
    weights = [layer.weight.detach() for layer in module[:-1:2]]
    factors = [(torch.rand(subjects * BACKGROUND, len(weight)), weight) for weight in weights]
    return timed(lambda: sum(len(left @ right) for left, right in factors), REPEATS)[0]


def table(data: Path | None) -> Iterator[list[object]]:
    if data:
        trained = brain_age(data)
        yield from (compared("703, 4 x 512 ReLU, trained on ABIDE", *trained, n) for n in (22, 100))
    for name, widths, activation, subjects in [
        ("703, 4 x 512 ReLU", STUDY, nn.ReLU, 22),
        ("703, 4 x 512 ReLU", STUDY, nn.ReLU, 100),
        ("703, 4 x 512 tanh", STUDY, nn.Tanh, 22),
        ("200, 2 x 256 ELU", [200, 256, 256, 1], nn.ELU, 100),
        ("30, 64 and 32 ReLU", [30, 64, 32, 1], nn.ReLU, 500),
    ]:
        yield compared(
            name, network(widths, activation), torch.randn(subjects + BACKGROUND, widths[0]), subjects
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds the ABIDE table")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print_versions("shap", "torch")
    header = [
        "Inputs and layers",
        "Subjects",
        "DeepExplainer",
        "Ours",
        "Products alone",
        "Ratio",
        "Difference",
    ]
    print_table(header, table(options.data))


if __name__ == "__main__":
    main()
