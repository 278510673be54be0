"""The study's dense network, as training functions."""

from itertools import pairwise, product

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

# These, and the starting weights, are ours: we do not know the study's.
EPOCHS = 100
BATCH = 32
GRID = {"layers": (2, 4, 6), "units": (128, 256, 512)}


def train_network(
    X: pd.DataFrame,
    y: pd.Series,
    seed: int,
    layers: int = 4,
    units: int = 512,
    *,
    epochs: int = EPOCHS,
    start: float = 1,
) -> Pipeline:
    """`start` multiplies Glorot's starting weights."""
    torch.manual_seed(seed)
    scaler = StandardScaler().fit(X)
    inputs = torch.tensor(scaler.transform(X), dtype=torch.float32)
    ages = torch.tensor(y.to_numpy(), dtype=torch.float32)[:, None]
    dense = [torch.nn.Linear(*shape) for shape in pairwise([X.shape[1], *[units] * layers, 1])]
    for layer in dense:
        torch.nn.init.xavier_uniform_(layer.weight, gain=start)
        torch.nn.init.zeros_(layer.bias)
    # At this learning rate, a network that starts at zero spends its epochs on reaching the typical age.
    torch.nn.init.constant_(dense[-1].bias, float(y.median()))
    network = torch.nn.Sequential(
        *[part for layer in dense[:-1] for part in (layer, torch.nn.ReLU())], dense[-1]
    )
    optimiser = torch.optim.SGD(network.parameters(), lr=5e-5, momentum=0.9, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(ages)).split(BATCH):
            optimiser.zero_grad()
            torch.nn.functional.huber_loss(network(inputs[batch]), ages[batch]).backward()
            optimiser.step()
    return Pipeline([("scale", scaler), ("network", network.eval())])


def train_with_grid_search(X: pd.DataFrame, y: pd.Series, seed: int) -> Pipeline:
    """Choose the depth and width by 10-fold cross-validation inside this fit's rows."""
    folds = list(KFold(10, shuffle=True, random_state=seed).split(X))

    def error(shape: tuple[int, int]) -> float:
        misses = [
            predict(train_network(X.iloc[train], y.iloc[train], seed, *shape), X.iloc[test]) - y.iloc[test]
            for train, test in folds
        ]
        return float(np.abs(np.concatenate(misses)).mean())

    return train_network(X, y, seed, *min(product(*GRID.values()), key=error))


def predict(model: Pipeline, X: pd.DataFrame) -> np.ndarray:
    with torch.no_grad():
        return model["network"](torch.tensor(model["scale"].transform(X), dtype=torch.float32)).numpy()[:, 0]
