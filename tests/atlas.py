"""A small atlas of counts that is indexed by ids, and whose symbols repeat or are missing."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

SYMBOLS = ["CD3E", "MARCH1", "TBCE", "TBCE", None, "2310009E13", *(f"GENE{n}" for n in range(24))]
IDS = [f"ENSG{n:05}" for n in range(30)]
TYPES = np.array(["B", "NK", "T", "mono"])


def atlas(seed=0):
    """Each of the first four genes marks one type, and the other genes are noise."""
    random, kinds = np.random.default_rng(seed), np.arange(240) % 4
    rates = np.full((240, 30), 2.0)
    rates[:, :4] = 0.2 + 12 * np.eye(4)[kinds]
    obs = {"type": TYPES[kinds], "donor": [f"d{n // 80}" for n in range(240)]}
    return anndata.AnnData(
        sparse.csr_matrix(random.poisson(rates).astype(np.float32)),
        pd.DataFrame(obs, [f"cell{n}" for n in range(240)]).astype("category"),
        pd.DataFrame({"symbol": pd.Categorical(SYMBOLS)}, IDS),
    )
