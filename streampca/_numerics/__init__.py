"""The mathematics: the accumulator, its kernels and the solvers. Nothing here opens a file."""
