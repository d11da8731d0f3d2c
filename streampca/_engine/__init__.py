"""Plans and runs passes: on threads or Dask, with progress and checkpoints."""
