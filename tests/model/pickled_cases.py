"""The objects in the stored pickles, and the data that each was made from.

The data uses no random numbers, so it never changes. Each stored pickle is a dictionary that maps
the name of a case to its object and to the scores that the release computed with that object.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import xarray as xr
from PIL import Image

import streampca
from streampca import StreamingPCA, accumulate, fit

X = (np.arange(18 * 9.0) ** 2 % 23).reshape(18, 9) * np.arange(1, 10)
FRAME = pd.DataFrame(X, columns=list("abcdefghi"))
GAPPY = np.where(np.arange(X.size).reshape(X.shape) % 31 == 0, np.nan, X)
TIMES = np.datetime64("2000-01-01", "ns") + np.timedelta64(5, "D") * np.arange(18)
SERIES = xr.DataArray(X, dims=("time", "x"), coords={"time": TIMES})
FIELD = xr.DataArray(
    X.reshape(18, 3, 3),
    dims=("time", "lat", "lon"),
    coords={
        "lat": ("lat", [0.0, 30.0, 60.0], {"units": "degrees_north"}),
        "lon": ["west", "middle", "east"],
        "height": (("lat", "lon"), X[:3, :3], {"units": "m"}),
    },
    attrs={"units": "K"},
)
LEARNING = "keep=1:-1,total,poisson,variable=5,binomial,anomaly=month,detrend,zscore=2"


def write_inputs():
    """Write the files that some cases read into the current folder."""
    Path("images").mkdir()
    for at in range(6):
        values = np.arange((5 + at) * 4 * 3) ** 2 * (at + 1) % 251
        Image.fromarray(values.astype(np.uint8).reshape(-1, 4, 3)).save(f"images/{at}.png")
    np.savez("two.npz", x=X, other=X[:, :4])


def with_outlier():
    data = np.tile(X, (20, 1))
    data[7] = 1e9
    with warnings.catch_warnings(action="ignore"):
        return accumulate(data, strict=False)


def waiting():
    """Return an estimator that has summed 1,080 rows, while 18 more wait."""
    return StreamingPCA(2).partial_fit(np.tile(X, (60, 1))).partial_fit(X[:9]).partial_fit(X[9:])


def used(estimator):
    estimator.transform(X)
    return estimator


# Each case is a function that makes the object, and the data to project with that object.
SINCE_VERSION_1 = {
    "plain": (lambda: fit(X, 2), X),
    "options": (
        lambda: fit(
            GAPPY,
            2,
            columns=[5, 1, 2],
            standardize=True,
            whiten=True,
            missing="mean",
            feature_weights=[1, 2, 3],
        ),
        GAPPY,
    ),
    "field": (lambda: fit(FIELD, 2, feature_weights="coslat"), FIELD),
    "names": (lambda: fit(FRAME, 2), FRAME),
    "moments": (lambda: accumulate(X[:9]) + accumulate(X[9:]), X),
    "unfitted estimator": (lambda: StreamingPCA(2, standardize=True), X),
    "fitted estimator": (lambda: StreamingPCA(2).fit(FRAME), FRAME),
    "estimator without moments": (lambda: StreamingPCA(2, solver="gram").fit(X), X),
    "waiting estimator": (waiting, X),
    "used waiting estimator": (lambda: used(waiting()), X),
}
CASES = SINCE_VERSION_1 | {
    "learning steps": (lambda: fit(SERIES, 2, steps=LEARNING), SERIES[10:]),
    "fixed steps": (lambda: fit(X, 2, steps="total=100,log1p,sqrt,asinh=5,l2,snv,detrend"), X),
    "functions": (lambda: fit(X, 2, steps=[np.log1p, np.diff, "zscore"]), X),
    "rotated": (lambda: fit(X, 3).rotate(), X),
    "em": (lambda: fit(GAPPY, 2, missing="em"), GAPPY),
    "loose names": (lambda: fit(pyarrow.table(FRAME), 2), X),
    "dataset": (lambda: fit("two.npz", 2, dataset="x"), "two.npz"),
    "images": (lambda: fit("images", 2, image_size=(3, 2), gray=True), "images"),
    "moments with steps": (lambda: accumulate(SERIES, steps=LEARNING), SERIES[10:]),
    "moments with an outlier": (with_outlier, X),
    "estimator with steps": (lambda: StreamingPCA(2, steps=[np.log1p, "l2"]).partial_fit(X), X),
}


def scores(made, data):
    """Project data with any of the objects, after fitting the object if it needs that."""
    with warnings.catch_warnings(action="ignore"):
        if isinstance(made, streampca.Moments):
            return fit(made, 2, strict=False).project(data)
        if not isinstance(made, StreamingPCA):
            return made.project(data)
        if hasattr(made, "n_features_in_"):
            return made.transform(data)
        return StreamingPCA(**made.get_params()).fit_transform(data)
