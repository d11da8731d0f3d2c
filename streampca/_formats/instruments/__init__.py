"""Measurements from instruments: NeXus, HyperSpy and OME-Zarr."""
