"""What `info` knows of a file: first as plain values, then as tables or JSON."""

import json
from dataclasses import asdict
from typing import Any

import click

from .._errors import InputError
from .._model.load import load
from .._model.model import Model
from .._model.moments import Moments
from .._storage.choosing import Candidate
from .._storage.files import File, faults, find
from .._storage.formats.detect import detect
from .._storage.opening import candidates, format_name
from .._storage.output import record_kind
from .._storage.tree import plain_attrs
from .messages import plain, respelt
from .tables import counted, shape_text, show_facts, show_table, show_variance

_PREFIX = "streampca_"
_MOST_NAMES = 8


def describe(path: str) -> dict[str, Any]:
    file, *others = find(path)
    if others:
        raise InputError(
            f"{File.at(path).name} matches {len(others) + 1:,} files. "
            f"Name one, such as {file.name}."
        )
    if record_kind(file.path) not in ("model", "moments"):
        return {"file": file.name, **_data(file)}
    record = load(file.path if file.remote else file.name)
    return {
        "file": file.name,
        **(_model(record) if isinstance(record, Model) else _moments(record)),
    }


def _data(file: File) -> dict[str, Any]:
    path = file.path if file.remote else file.name
    found = candidates(path)
    made = _provenance(file, [candidate.name for candidate in found])
    arrays = [_array(candidate, made.get(candidate.name)) for candidate in found]
    return {"kind": "data", "format": format_name(path), "arrays": arrays}


def _array(candidate: Candidate, made_by: dict[str, Any] | None) -> dict[str, Any]:
    return {
        "name": candidate.name,
        "shape": [int(length) for length in candidate.shape],
        "dtype": candidate.dtype.name,
        "chunks": candidate.chunks and [int(length) for length in candidate.chunks],
        "compression": candidate.compression,
        "sparse": candidate.sparse,
        "default": candidate.chosen,
        "made_by": made_by,
    }


def _provenance(file: File, datasets: list[str]) -> dict[str, dict[str, Any]]:
    """For each of these arrays that streampca wrote, what it noted of the making."""
    with faults(file.name):
        if not (opener := detect(file)):
            return {}
        with opener(file) as tree:
            nodes = {name: tree.node(name) if name else tree.root for name in datasets}
            return {
                name: {
                    key.removeprefix(_PREFIX): value
                    for key, value in plain_attrs(node.attrs).items()
                    if key.startswith(_PREFIX)
                }
                for name, node in nodes.items()
                if node and f"{_PREFIX}kind" in node.attrs
            }


def _features(record: Model | Moments) -> dict[str, Any]:
    return {
        "n_samples": record.n_samples,
        "n_features": record.n_features,
        "feature_shape": list(record.feature_shape),
        "feature_names": record._schema.feature_names,
    }


def _model(model: Model) -> dict[str, Any]:
    return {
        "kind": "model",
        "n_components": model.n_components,
        **_features(model),
        **{name: getattr(model, name) for name in ("center", "standardize", "whiten", "missing")},
        "feature_weights": model.feature_weights is not None,
        **asdict(model.info),
        "warnings": [respelt(warning) for warning in model.info.warnings],
        "total_variance": model.total_variance,
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
    }


def _moments(moments: Moments) -> dict[str, Any]:
    return {
        "kind": "moments",
        **_features(moments),
        "missing": moments._missing,
        "shards": [
            {"data": shard.name, "index": shard.index, "count": shard.count}
            for shard in moments._shards
        ],
    }


def strict_json(description: dict[str, Any]) -> str:
    """With null for NaN and infinity, which JSON does not have."""
    loose = json.dumps(description)
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2)


def show(description: dict[str, Any]) -> None:
    by_kind = {"data": _show_data, "model": _show_model, "moments": _show_moments}
    by_kind[description["kind"]](description)


def _show_data(data: dict[str, Any]) -> None:
    arrays = data["arrays"]
    click.echo(plain(f"{data['file']}: {data['format']}, {counted(len(arrays), 'array')}"))
    if not arrays:
        return
    rows = [
        {
            "dataset": array["name"],
            "shape": shape_text(array["shape"]),
            "type": "sparse " * array["sparse"] + array["dtype"],
            "chunks": shape_text(array["chunks"] or ()),
            "compression": array["compression"] or "",
            "note": "; ".join(_notes(array)),
        }
        for array in arrays
    ]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    show_table(headings, ([row[heading] for heading in headings] for row in rows))
    if not any(array["default"] for array in arrays):
        click.echo("None is read by default: choose with --dataset.")


def _notes(array: dict[str, Any]) -> list[str]:
    notes = ["read by default"] if array["default"] else []
    if made := array["made_by"]:
        notes.append(
            f"{made.get('kind')} of {made.get('source')}, "
            f"by model {made.get('model')} with -k {made.get('components')}"
        )
    return notes


def _feature_facts(record: dict[str, Any]) -> dict[str, str]:
    shape, names = record["feature_shape"], record["feature_names"] or ()
    features = f"{record['n_features']:,}" + f" ({shape_text(shape)})" * (len(shape) > 1)
    if names:
        features += f": {', '.join(names[:_MOST_NAMES])}" + ", ..." * (len(names) > _MOST_NAMES)
    return {"samples": f"{record['n_samples']:,}", "features": features}


def _show_model(model: dict[str, Any]) -> None:
    click.echo(plain(f"{model['file']}: a model of {counted(model['n_components'], 'component')}"))
    flags = {
        "--center" if model["center"] else "--no-center": True,
        "--standardize": model["standardize"],
        "--whiten": model["whiten"],
        f"--missing {model['missing']}": model["missing"] != "error",
        "--feature-weights": model["feature_weights"],
    }
    facts = {
        **_feature_facts(model),
        "options": " ".join(filter(flags.get, flags)),
        "solver": f"{model['solver']} ({respelt(model['reason'])})",
        "kernel": model["kernel"],
        "passes": str(model["passes"]),
        "error": f"{model['error_estimate']:.1e} of a variance, by estimate",
    }
    show_table(("", ""), [*facts.items(), *(("warning", text) for text in model["warnings"])])
    click.echo()
    show_variance(model["explained_variance"], model["explained_variance_ratio"])


def _show_moments(moments: dict[str, Any]) -> None:
    click.echo(plain(f"{moments['file']}: moments"))
    parts = [
        f"shard {shard['index']}/{shard['count']} of " * (shard["count"] > 1) + shard["data"]
        for shard in moments["shards"]
    ]
    options = f"--missing {moments['missing']}"
    show_facts({**_feature_facts(moments), "options": options, "from": ", ".join(parts)})
