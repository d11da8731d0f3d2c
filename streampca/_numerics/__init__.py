"""Arrays in, arrays out: the passes, the kernels and the eigenproblems."""
