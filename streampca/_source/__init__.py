"""Opening whatever is given as data as a `Source`: a matrix, its samples and its features."""
