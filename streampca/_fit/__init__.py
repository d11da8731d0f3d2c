"""From data, a stream or moments to a model."""
