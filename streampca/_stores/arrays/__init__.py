"""Stored N-d arrays, one class for each layout of bytes, and the matrices that read them."""
