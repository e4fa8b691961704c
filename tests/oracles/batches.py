"""Batches' shifts by a dense least squares on indicator columns."""

import numpy as np


def without_shifts(X, labels, batch):
    """X less each row's batch effect, which is fitted beside the labels' means."""
    classes, batches = (it[:, None] == np.unique(it) for it in (labels, batch))
    effects = np.linalg.lstsq(np.c_[batches, classes].astype(float), X, rcond=None)[0]
    shifts = batches @ effects[: batches.shape[1]]
    return X - shifts + shifts.mean(axis=0)
