"""The solvers, one to a file, each with a `strategy` and a `solve`; and what they share."""
