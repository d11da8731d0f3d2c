"""Finding where the chunks of an HDF5 dataset lie, by reading the file's own index of them.

The library gives the places only one at a time, under its lock. Here each lookup reads just the
parts of the index that it needs and keeps nothing, so neither its time nor its memory grows with
the dataset. The structures are those of the HDF5 File Format Specification, version 3.
"""
