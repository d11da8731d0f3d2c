"""Job files: read the steps, rehearse them, and remember which are finished."""
