"""Describes models and moments, as facts for programs and as lines for people."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from .._options import STORED, stored_options
from .._text import counted, shape_text
from .messages import as_flag, facts_table, plain, respelt, table, variance_table

if TYPE_CHECKING:
    from .._model import Model, Moments, RotatedModel

_MOST_NAMES = 8


def model_facts(given: "Model | RotatedModel") -> dict[str, Any]:
    from .._model import as_rotated, unwrapped

    fitted = unwrapped(given)
    model = as_rotated(fitted)
    return {
        "kind": "model",
        "n_components": model.n_components,
        **_data_facts(model),
        **stored_options(model),
        "feature_weights": model.feature_weights is not None,
        "rotate": model is not fitted,
        **asdict(model.info),
        "warnings": [respelt(warning) for warning in model.info.warnings],
        "total_variance": model.total_variance,
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
    }


def moments_facts(moments: "Moments") -> dict[str, Any]:
    from .._model import summary_of

    return {
        "kind": "moments",
        **_data_facts(moments),
        "missing": summary_of(moments).missing,
        "shards": [
            {"data": shard.name, "index": shard.index, "count": shard.count}
            for shard in summary_of(moments).shards
        ],
    }


def _data_facts(record: "Model | Moments") -> dict[str, Any]:
    """Return what a model or moments know of the data that they came from."""
    from .._model import schema_of

    schema = schema_of(record)
    dataset = schema.fitted_dataset or schema.dataset
    return {
        "datasets": list(schema.variables) or ([dataset] if dataset else []),
        "n_samples": record.n_samples,
        "n_features": record.n_features,
        "feature_shape": list(record.feature_shape),
        "steps": [step.text for step in schema.steps],
        "image_size": schema.conversion.size,
        "gray": schema.conversion.gray,
        "fill_value": schema.fill_value,
    }


def _data_rows(record: dict[str, Any]) -> dict[str, str]:
    shape, names = record["feature_shape"], record["feature_names"] or ()
    features = f"{record['n_features']:,}"
    if shape[1:]:
        features += f" ({shape_text(shape)})"
    if names:
        features += f": {', '.join(names[:_MOST_NAMES])}{', ...' if names[_MOST_NAMES:] else ''}"
    rows = {
        "dataset": ", ".join(record["datasets"]),
        "samples": f"{record['n_samples']:,}",
        "features": features,
        "steps": ", ".join(record["steps"]),
    }
    return {label: text for label, text in rows.items() if text}


def model_lines(model: dict[str, Any]) -> list[str]:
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
        **_data_rows(model),
        "options": " ".join(flags),
        "solver": f"{model['solver']} ({respelt(model['reason'])})",
        "kernel": model["kernel"],
        "passes": str(model["passes"]),
        "error": f"{model['error_estimate']:.1e} of a variance, by estimate",
    }
    return [
        plain(f"{model['file']}: a model of {counted(model['n_components'], 'component')}"),
        *table(("", ""), [*facts.items(), *(("warning", text) for text in model["warnings"])]),
        "",
        *variance_table(model["explained_variance"], model["explained_variance_ratio"]),
    ]


def moments_lines(moments: dict[str, Any]) -> list[str]:
    parts = [
        f"shard {it['index']}/{it['count']} of {it['data']}" if it["count"] > 1 else it["data"]
        for it in moments["shards"]
    ]
    options = f"--missing {moments['missing']}"
    facts = {**_data_rows(moments), "options": options, "from": ", ".join(parts)}
    return [plain(f"{moments['file']}: moments"), *facts_table(facts)]
