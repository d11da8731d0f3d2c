"""Data whose times format 2 read in its own way.

The release of format 2 fitted two components to each case, and wrote the models and their scores
to `tests/stored/v2/dated`.
"""

import numpy as np
import pandas as pd
import xarray as xr

X = np.sin(np.arange(24 * 3).reshape(24, 3) ** 2) + np.arange(24)[:, None]
STARTS = pd.date_range("2000", periods=25, freq="MS")


def stamped_at_the_end(folder):
    days = (STARTS - STARTS[0]).days.to_numpy()
    time = "time", days[1:], {"units": "days since 2000-01-01", "bounds": "bnds"}
    variables = {"t": (("time", "x"), X), "bnds": (("time", "nv"), np.c_[days[:-1], days[1:]])}
    xr.Dataset(variables, {"time": time}).to_netcdf(folder / "x.nc")
    return folder / "x.nc"


def named_months(folder):
    dates = STARTS[:-1] + pd.Timedelta(days=14)
    labels = {"date": dates.strftime("%m/%d/%Y"), "month": dates.month_name()}
    pd.DataFrame(X, columns=[*"abc"]).assign(**labels).to_csv(folder / "x.csv", index=False)
    return folder / "x.csv"


CASES = {
    "bounds_anomaly": (stamped_at_the_end, "anomaly=month"),
    "bounds_detrend": (stamped_at_the_end, "detrend"),
    "column_anomaly": (named_months, "anomaly=month"),
    "zone_detrend": (lambda _: pd.DataFrame(X, STARTS[:-1].tz_localize("Asia/Tokyo")), "detrend"),
}
