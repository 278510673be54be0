"""Inter-similarity: how alike two subjects' explanations are."""

import numpy as np

from stability_audit.data.schema import Floats
from stability_audit.stats.correlation import is_flat, subject_blocks, unit_vectors
from stability_audit.stats.evidence import Attributions


def refit_means(refits: Attributions) -> Floats:
    """(subject, feature): each subject's attributions, averaged over its refits."""
    means = np.empty((refits.shape[0], refits.shape[2]))
    for block in subject_blocks(refits):
        means[block] = refits[block].mean(axis=1, dtype=np.float64)
    return means


def inter_similarity(refits: Attributions) -> Floats:
    """(subject, subject): r between refit-averaged attributions. NaN for a subject whose average is flat."""
    units = unit_vectors(refit_means(refits))
    flat = is_flat(units)
    similarity = units @ units.T
    np.clip(similarity, -1, 1, out=similarity)
    np.fill_diagonal(similarity, 1)
    similarity[flat] = similarity[:, flat] = np.nan
    return similarity
