"""Arithmetic on one block, dense or CSR: NumPy, SciPy and Numba, and no Dask."""
