"""From whatever is given as data to a `Source`: a matrix, its samples and its features."""
