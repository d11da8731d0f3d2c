"""Tables, whose columns have names and types: text, Parquet, and pandas in memory or in HDF5."""
