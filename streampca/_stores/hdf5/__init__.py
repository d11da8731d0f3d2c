"""Reading HDF5, outside the library's global lock wherever that is possible."""
