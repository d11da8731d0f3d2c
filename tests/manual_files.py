"""Makes small files with the names that the manual's short examples use."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import xarray as xr
from PIL import Image


def write_all():
    rng = np.random.default_rng(0)
    with h5py.File("faces.h5", "w") as file:
        file["X"] = faces = rng.integers(256, size=(200, 8, 8), dtype=np.uint8)
        file["person"] = np.array([f"p{at % 5}" for at in range(200)], h5py.string_dtype())
        file["split"] = np.array(["train", "test"] * 100, h5py.string_dtype())
    for number, face in enumerate(faces[:20]):
        Path(f"people/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(face).save(f"people/{number % 2}/{number}.png")
    for number in (1, 2):
        with h5py.File(f"scan_{number}.h5", "w") as file:
            file["cube"] = rng.random((10, 12, 8))
    for month in ("january", "february"):
        np.save(month, rng.normal(size=(100, 8)))

    time = xr.date_range("2000", periods=48, freq="MS")
    grid = {"time": time, "lat": np.linspace(-40, 40, 5), "lon": np.arange(0, 360, 45)}
    sst, u, v = (xr.DataArray(rng.normal(size=(48, 5, 8)), grid) for _ in range(3))
    sst.rename("sst").to_netcdf("sst.nc")
    xr.Dataset({"u": u, "v": v}).to_netcdf("wind.nc")

    counts = rng.poisson(rng.gamma(0.5, 0.5, 300), (100, 300))
    anndata.AnnData(counts.astype(np.float32)).write_h5ad("cells.h5ad")
    whole = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 30)) + rng.normal(0, 0.1, (500, 30))
    np.save("gappy", np.where(rng.random(whole.shape) < 0.2, np.nan, whole))
