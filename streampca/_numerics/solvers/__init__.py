"""The solvers and their shared parts. Each solver is a module with a `strategy` and a `solve`."""
