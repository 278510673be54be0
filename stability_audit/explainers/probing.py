"""Asks a model about many altered copies of some rows, in bounded memory."""

import numpy as np

from stability_audit.data.schema import Bools, Floats, Ints
from stability_audit.models.batching import FEWEST_ROWS_PER_CALL, batches
from stability_audit.models.predictor import Predictor


def differs(first: Floats, second: Floats) -> Bools:
    """Where two cells differ. Two missing values are the same."""
    return (first != second) & ~(np.isnan(first) & np.isnan(second))


def outputs_on_copies(
    model: Predictor, table: Floats, rows: Ints, features: Ints, values: Floats, outputs: Ints
) -> Floats:
    """For each i, output `outputs[i]` on row `rows[i]` of the table with `features[i]` set to `values[i]`."""
    answers = np.empty(len(rows))
    for batch in batches(len(rows), table.shape[1], least=FEWEST_ROWS_PER_CALL):
        copies = table[rows[batch]]
        each = np.arange(len(copies))
        copies[each, features[batch]] = values[batch]
        answers[batch] = model(copies)[each, outputs[batch]]
    return answers
