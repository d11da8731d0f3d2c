"""The command `streampca info`, which describes a file as tables or as JSON."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from .._errors import InputError
from .._options import STORED, stored_options
from .._text import counted, shape_text
from .messages import as_flag, plain, respelt, show_facts, show_table, show_variance
from .values import Place

if TYPE_CHECKING:
    from .._model import Model, Moments
    from .._stores.tree import Candidate

_PREFIX = "streampca_"  # starts the names of the attributes that say what made an output
_MOST_NAMES = 8
_MOST_ARRAYS = 40


@click.command("info")
@click.argument("file", type=Place())
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for programs.")
def info(file: str, as_json: bool) -> None:
    """Describe a data, model or moments file.

    For data, it lists the arrays that -d can name, and marks the one that is read without it.

    \b
    Examples:
      streampca info faces.h5
      streampca info model.h5 --json
    """
    description = _describe(file)
    if as_json:
        # Reading it back turns NaN and infinity, which JSON does not have, into null.
        strict = json.loads(json.dumps(description), parse_constant=lambda _: None)
        click.echo(json.dumps(strict, indent=2))
    else:
        show = {"data": _show_data, "model": _show_model, "moments": _show_moments}
        show[description["kind"]](description)


def _describe(path: str) -> dict[str, Any]:
    from .._model import Moments, load, unwrapped
    from .._output import record_kind
    from .._source.open import contents
    from .._stores.files import File, find

    file, *others = find(path)
    if others:
        raise InputError(
            f"{File.at(path).name} matches {len(others) + 1:,} files. "
            f"Name one, such as {file.name}."
        )
    if record_kind(file.path) not in ("model", "moments"):
        format_name, candidates = contents(file)
        arrays = [_array(each) for each in sorted(candidates, key=_prominence)]
        return {"file": file.name, "kind": "data", "format": format_name, "arrays": arrays}
    record = load(file.path if file.remote else file.name)
    return {
        "file": file.name,
        **(_moments(record) if isinstance(record, Moments) else _model(unwrapped(record))),
    }


def _prominence(candidate: "Candidate") -> tuple[bool, bool]:
    """Return a sort key that puts the default array first, and then the matrices."""
    return not candidate.chosen, len(candidate.shape) < 2


def _array(candidate: "Candidate") -> dict[str, Any]:
    made_by = {
        key.removeprefix(_PREFIX): value
        for key, value in candidate.attrs.items()
        if key.startswith(_PREFIX)
    }
    return {
        "name": candidate.name,
        "shape": [int(length) for length in candidate.shape],
        "dtype": "bfloat16" if candidate.dtype == "V2" else candidate.dtype.name,
        "chunks": candidate.chunks and [int(length) for length in candidate.chunks],
        "compression": candidate.compression,
        "sparse": candidate.sparse,
        "default": candidate.chosen,
        "made_by": made_by if "kind" in made_by else None,
    }


def _features(record: "Model | Moments") -> dict[str, Any]:
    from .._model import schema_of

    return {
        "n_samples": record.n_samples,
        "n_features": record.n_features,
        "feature_shape": list(record.feature_shape),
        "feature_names": schema_of(record).final.feature_names,
        "steps": [step.text for step in schema_of(record).steps],
        "image_size": schema_of(record).conversion.size,
        "gray": schema_of(record).conversion.gray,
        "fill_value": schema_of(record).fill_value,
    }


def _model(model: "Model") -> dict[str, Any]:
    from .._model import as_rotated

    fitted, model = model, as_rotated(model)
    return {
        "kind": "model",
        "n_components": model.n_components,
        **_features(model),
        **stored_options(model),
        "feature_weights": model.feature_weights is not None,
        "rotate": model is not fitted,
        **asdict(model.info),
        "warnings": [respelt(warning) for warning in model.info.warnings],
        "total_variance": model.total_variance,
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
    }


def _moments(moments: "Moments") -> dict[str, Any]:
    from .._model import summary_of

    return {
        "kind": "moments",
        **_features(moments),
        "missing": summary_of(moments).missing,
        "shards": [
            {"data": shard.name, "index": shard.index, "count": shard.count}
            for shard in summary_of(moments).shards
        ],
    }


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
        for array in arrays[:_MOST_ARRAYS]
    ]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    show_table(headings, ([row[heading] for heading in headings] for row in rows))
    if more := arrays[_MOST_ARRAYS:]:
        click.echo(f"And {len(more):,} more, which --json lists.")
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
    steps = {"steps": ", ".join(record["steps"])} if record["steps"] else {}
    return {"samples": f"{record['n_samples']:,}", "features": features, **steps}


def _show_model(model: dict[str, Any]) -> None:
    click.echo(plain(f"{model['file']}: a model of {counted(model['n_components'], 'component')}"))
    flags = [
        as_flag(name, repr(model[name]))
        for name, option in STORED.items()
        if model[name] is True or model[name] != option.default
    ]
    flags += ["--feature-weights"] * model["feature_weights"] + ["--rotate"] * model["rotate"]
    flags += [as_flag(name, repr(model[name])) for name in ("image_size", "gray") if model[name]]
    if model["fill_value"] is not None:
        flags.append(as_flag("fill_value", repr(model["fill_value"])))
    facts = {
        **_feature_facts(model),
        "options": " ".join(flags),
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
