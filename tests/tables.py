"""A table as they come: categories, missing values, skew, an identifier, and four kinds of row."""

import numpy as np
import pandas as pd

TELLING = {"city", "wave", "assay", "bytes"}


def mixed_table(n_rows=1200, seed=0):
    """Each telling column sets one kind apart, and none by a shift that its mean would show."""
    random = np.random.default_rng(seed)
    kinds = random.choice(list("abcde"), n_rows, p=[0.4, 0.2, 0.2, 0.15, 0.05])
    noise = random.normal(size=(8, n_rows))
    usual_cities = random.choice(["Oslo", "Lima", "Pune", None], n_rows)
    frame = pd.DataFrame(
        {
            "n0": noise[0],
            "city": np.where(kinds == "b", random.choice(["Kobe", "Graz"], n_rows), usual_cities),
            "wave": np.where(kinds == "c", 4 * np.sign(noise[1]) + 0.3 * noise[2], noise[2]),
            "colour": random.choice(["red", "green", "blue"], n_rows),
            "assay": np.where(kinds == "d", np.nan, noise[3]),
            "n1": np.where(noise[4] > 1, np.nan, noise[5]),
            "bytes": np.where(kinds == "e", 1480, np.round(np.exp(6 + 3 * noise[6]))),
            "n2": np.exp(2 * noise[7]),
        }
    )
    return frame.assign(kind=kinds)
