"""Refuses a new file whose name suggests a folder or another format."""

from .._errors import InputError
from .._stores.files import File
from .paths import PathLike, suffix_of

# Other programs would not expect a file with one of these suffixes to be plain HDF5.
_OTHER_FORMATS = (
    *(".npy", ".npz", ".mat", ".csv", ".tsv", ".parquet", ".pq", ".tif", ".tiff"),
    *(".zip", ".gz", ".bz2", ".xz", ".zst", ".lz4", ".tar", ".tgz", ".7z"),
    *(".txt", ".tab", ".psv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml", ".html", ".mtx"),
    *(".xls", ".xlsx", ".ods", ".feather", ".arrow", ".orc", ".avro", ".db", ".sqlite", ".duckdb"),
    *(".pkl", ".pickle", ".joblib", ".pt", ".pth", ".onnx", ".safetensors", ".rds", ".rdata"),
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".svg", ".pdf", ".mp4", ".avi"),
    *(".fits", ".nii", ".mrc", ".dcm", ".grib", ".grib2", ".raw", ".fvecs", ".bed", ".n5"),
    *(".h5ad", ".h5mu", ".h5seurat", ".loom", ".hspy", ".zspy", ".nxs", ".nwb", ".emd"),
)


def check_not_folder_name(path: PathLike) -> None:
    """Refuse to write one file under a name that ends in a slash."""
    if File.at(path).name.endswith("/"):
        raise InputError(
            f"Cannot write {path}: it names a folder, and the output is one file. Give a name "
            'inside the folder, or end the name in ".zarr".'
        )


def check_record_name(path: PathLike) -> None:
    """Refuse to save a model or moments as a new file whose name promises another format."""
    if (suffix := suffix_of(path)) in _OTHER_FORMATS:
        raise InputError(
            f"Cannot write {path}: the file would not be in the format that {suffix} promises. "
            'End the name in ".h5" or ".zarr". `streampca export` writes tables and .npz files.'
        )
    if suffix != ".zarr":
        check_not_folder_name(path)
