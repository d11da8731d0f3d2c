"""Runs passes on a Dask cluster. Only `connect` can be imported without Dask installed."""
