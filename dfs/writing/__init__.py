"""Writing data sets as Zarr stores."""
