"""What the arrays of a file mean to the community that wrote it, whatever the format."""
