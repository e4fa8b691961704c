"""Zarr stores, and the layouts that dfs, AnnData and xarray give them."""
