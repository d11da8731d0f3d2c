"""Columns of encoded images, as Hugging Face's datasets store them."""

import io
import json
from pathlib import Path

import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import streampca
from streampca._formats.images.encoded import Encoded
from tests.oracle import oracle
from tests.stores.contract import arrays_in, check_source, labels

PICTURES = np.random.default_rng(0).integers(256, size=(40, 6, 7, 3), dtype=np.uint8)
TRUTH = oracle(PICTURES.reshape(40, -1), 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cell(picture, format_="PNG"):
    Image.fromarray(picture).save(content := io.BytesIO(), format_)
    return {"bytes": content.getvalue(), "path": "picture.png"}


CELLS = [cell(each, ("PNG", "TIFF", "BMP")[at % 3]) for at, each in enumerate(PICTURES)]


def table(cells=CELLS, kind="Image", **others):
    notes = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": kind}}}})}
    return pa.table({"label": np.arange(len(cells)) % 4, "image": cells, **others}, metadata=notes)


def arrow(data, path="a.arrow", new=pa.ipc.new_stream, **options):
    with new(path, data.schema, options=pa.ipc.IpcWriteOptions(**options)) as file:
        file.write_table(data, 17)
    return path


def parquet(data, path="a.parquet"):
    pq.write_table(data, path, row_group_size=18)
    return path


def shards(data, write=parquet, suffix="parquet"):
    Path("set").mkdir()
    for at, part in enumerate([data[:25], data[25:25], data[25:]]):
        write(part, f"set/{at}.{suffix}")
    return "set"


def saved(data):
    files = [{"filename": f"{at}.arrow"} for at in range(3)]
    shards(data, arrow, "arrow")
    Path("set/state.json").write_text(json.dumps({"_data_files": files}))
    Path("set/dataset_info.json").write_text("{}")
    return "set"


STORES = {
    "saved dataset": saved,
    "Arrow stream": arrow,
    "Feather": lambda data: arrow(data, new=pa.ipc.new_file, compression="zstd"),
    "Parquet": parquet,
    "Parquet without notes": lambda data: parquet(data.replace_schema_metadata()),
    "folder of Parquet": shards,
    "pattern": lambda data: f"{shards(data)}/*.parquet",
    "Arrow table": lambda data: data,
    "polars frame": polars.from_arrow,
}


@pytest.mark.parametrize("store", STORES)
def test_the_images_are_the_samples_and_other_columns_are_labels(store):
    data = STORES[store](table())
    check_source(source := streampca.open(data), PICTURES)
    assert_array_equal(labels(source, "label"), np.arange(40) % 4)
    model = streampca.fit(data, 3, workers=2, solver="gram")
    assert_allclose(model.explained_variance, TRUTH.variance, 1e-6)
    assert_allclose(model.project(data, rows=[30, 2, 20]), TRUTH.scores[[30, 2, 20]], atol=1e-2)


def test_a_model_converts_cells_and_files_alike():
    sizes = [each[: 3 + at % 4] for at, each in enumerate(PICTURES)]
    data = parquet(table(list(map(cell, sizes))))
    with pytest.raises(ValueError, match=r"Row 1 of a\.parquet:image is 4 × 7.*`image_size="):
        streampca.fit(data, 3)
    model = streampca.fit(data, 3, dataset="image", image_size=(4, 5), gray=True)
    small = [Image.fromarray(each).convert("L").resize((5, 4), Image.BILINEAR) for each in sizes]
    truth = oracle(np.reshape(small, (40, -1)), 3)
    model.project(data, out="scores.parquet", carry="label")
    assert pq.read_table("scores.parquet")["label"].to_pylist() == [0, 1, 2, 3] * 10
    assert_allclose(model.project(data), truth.scores, atol=1e-2)
    Image.fromarray(sizes[9]).save("a.png")
    assert_allclose(model.project("a.png"), truth.scores[9:10], atol=1e-2)


def test_opening_decodes_one_image_and_a_fit_each_once(monkeypatch):
    calls, decode = [], Encoded.decode
    monkeypatch.setattr(Encoded, "decode", lambda *given: calls.append(1) or decode(*given))
    source = streampca.open(saved(table()))
    assert len(calls) == 1
    streampca.fit(source, 3, solver="krylov")
    assert len(calls) == 41


@pytest.mark.parametrize("store", [parquet, arrow])
@pytest.mark.parametrize("odd", [None, {"bytes": None, "path": "a.png"}, {"bytes": b"text"}])
def test_a_cell_without_an_image_is_named_and_its_path_is_not_read(store, odd):
    Image.fromarray(PICTURES[0]).save("a.png")
    data = store(table([*CELLS[:20], odd, *CELLS[21:]]))
    with pytest.raises(ValueError, match="Row 20 of .*(never followed|not an image)"):
        streampca.fit(data, 3)
    assert streampca.fit(data, 3, rows="0:20,21:").n_samples == 39


def test_other_matrices_of_the_table_are_chosen_by_name():
    data = parquet(table(embedding=list(vectors := PICTURES[:, 0, :, 0] / 7)))
    assert [name for name, *_ in arrays_in(data)][:2] == ["image", "embedding"]
    with pytest.raises(ValueError, match='more than one matrix.*`dataset="image"`'):
        streampca.open(data)
    assert_array_equal(streampca.open(data, dataset="embedding")[...], vectors)
    assert streampca.open(data, columns=["label"]).shape == (40, 1)
    picked = streampca.open(data, dataset="image", columns="0:5")
    assert_array_equal(picked[...], PICTURES.reshape(40, -1)[:, :5])
    for options in ({"dataset": "embedding"}, {"dataset": "image"}, {"columns": ["label"]}):
        model = streampca.fit(data, 1, **options)
        assert_allclose(model.project(data), model.project(streampca.open(data, **options)))


@pytest.mark.parametrize("notes", [False, True])
def test_a_column_of_sounds_is_not_one_of_images(notes):
    data = table([{"bytes": b"RIFF....WAVE", "path": "a.wav"}] * 4, "Audio")
    data = data if notes else data.replace_schema_metadata()
    assert streampca.open(data, strict=False).feature_names == ("label",)
