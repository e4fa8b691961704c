"""What the memory test's workers run. It imports nothing that a user's workers would not."""

import re
from pathlib import Path

import numpy as np
from scipy import sparse

N_COLUMNS = 256


def peak_bytes():
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")
    return peak_bytes()


def three_groups(rows, stored):
    values = np.random.default_rng(rows[0]).random((len(rows), N_COLUMNS), np.float32)
    if stored is sparse.csr_array:
        values[values < 0.95] = 0
    values[:, :6] += 4 * (rows[:, None] % 3 == np.arange(6) % 3)
    return stored(values)
