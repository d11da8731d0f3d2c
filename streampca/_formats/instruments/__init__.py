"""Measurements from instruments: NeXus, detectors, HyperSpy, NWB, OME-Zarr, and R's HDF5."""
