"""The fast readers: files, HDF5, Zarr, .npy, and plain and sparse arrays."""
