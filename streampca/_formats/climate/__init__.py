"""Climate data: NetCDF, xarray and the CF conventions."""
