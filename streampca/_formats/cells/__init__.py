"""Single-cell data: AnnData, Loom, Cell Ranger and Matrix Market."""
