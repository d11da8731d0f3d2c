"""N-d stored arrays, by how their bytes are laid out, and the matrices made of them."""
