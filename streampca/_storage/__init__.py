"""Files and arrays as matrices to read and sinks to fill."""
