"""The options that decide the result of a fit.

Each is declared once, here. Its check, its flag, its key in job files and its attribute in a model
file follow from that. `--help` imports this module, so it must not load NumPy.

A new option must also be added to the signature of `fit`. If it is `stored`, give `Parameters` a
field of its name, with the default that older model files should get.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, TypeAlias

from ._errors import InputError

Wanted: TypeAlias = int | float | str | None
"""A count of components, a fraction of the variance, the name of a rule, or None for all."""

RULES = "mle", "gavish-donoho"
_FLAG = True, False


@dataclass(frozen=True)
class Option:
    default: Any
    help: str
    choices: tuple[Any, ...] = ()
    check: Callable[[Any], Any] | None = None
    """Checks an option that has no `choices`. It returns the value in its plain type, or raises."""
    stored: bool = False
    """Whether a model keeps the option, as a field of the same name."""

    def checked(self, name: str, value: Any) -> Any:
        if self.check:
            return self.check(value)
        if getattr(value, "ndim", 0) or value not in self.choices:
            listed = ", ".join(map(repr, self.choices))
            raise InputError(f"`{name}=` must be one of {listed}; not {value!r}.")
        return self.choices[self.choices.index(value)]


def checked_count(wanted: Any) -> Wanted:
    if wanted is None or (isinstance(wanted, str) and wanted in RULES):
        return wanted
    if isinstance(wanted, Integral) and not isinstance(wanted, bool) and int(wanted) >= 1:
        return int(wanted)
    if isinstance(wanted, Real) and 0 < float(wanted) < 1:
        return float(wanted)
    raise InputError(
        "`n_components=` must be a count of 1 or more, a fraction of the variance between 0 and 1, "
        f"or one of {', '.join(map(repr, RULES))}; not {wanted!r}. Leave it out to keep all."
    )


def _checked_tol(tol: Any) -> float:
    if not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise InputError(f"`tol=` must lie between 0 and 1, not {tol!r}.")
    return float(tol)


def _checked_seed(seed: Any) -> int:
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise InputError(f"`seed=` must be a whole number of 0 or more, not {seed!r}.")
    return int(seed)


def _checked_steps(steps: Any) -> tuple[Any, ...]:
    return tuple(steps) if isinstance(steps, list | tuple) else () if steps is None else (steps,)


def _option(default: Any, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(default, help, **more)})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of a fit. Each is checked when the object is made."""

    n_components: Wanted = _option(
        None,
        "How many to keep: a count, a fraction of the variance such as 0.95, or a rule "
        f"({', '.join(RULES)}). By default all.",
        check=checked_count,
    )
    center: bool = _option(
        True, "Subtract each feature's mean (default).", choices=_FLAG, stored=True
    )
    standardize: bool = _option(
        False, "Divide each feature by its standard deviation.", choices=_FLAG, stored=True
    )
    whiten: bool = _option(False, "Scale scores to unit variance.", choices=_FLAG, stored=True)
    missing: str = _option(
        "error",
        "Refuse NaN, fill it with its feature's mean, skip its sample, or fill it from the "
        "components (em), which is slower and does not shrink them.",
        choices=("error", "mean", "drop", "em"),
        stored=True,
    )
    solver: str = _option(
        "auto",
        "By default the quickest that fits in memory.",
        choices=("auto", "covariance", "gram", "krylov"),
    )
    passes: int | str = _option(
        "auto",
        "With 2, means and standard deviations get a read of their own.",
        choices=("auto", 1, 2),
    )
    precision: str = _option(
        "auto",
        "The type in which to multiply. By default, the fastest that keeps the promised accuracy.",
        choices=("auto", "float32", "float64"),
    )
    tol: float = _option(
        1e-6,
        "The relative error at which the Krylov solver stops. Above 1e-6, it also lets any solver "
        "use faster arithmetic.",
        check=_checked_tol,
    )
    seed: int = _option(0, "The seed of the Krylov solver's random start.", check=_checked_seed)
    steps: tuple[Any, ...] = _option(
        (),
        "What raw values go through first, such as total=1e4,log1p; or a model or moments file, "
        "whose steps are used with what they learnt.",
        check=_checked_steps,
    )
    """The steps as the user gave them, until `with_steps` turns them into `Step` objects."""

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            object.__setattr__(self, name, option.checked(name, getattr(self, name)))

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "Options":
        """Take the options from the arguments of a call or a command, and ignore the others."""
        return Options(**{name: arguments[name] for name in OPTIONS.keys() & arguments})


OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in fields(Options) if each.metadata
}
STORED = {name: option for name, option in OPTIONS.items() if option.stored}


def stored_options(holder: object) -> dict[str, Any]:
    """Return the options that a model stores, taken from an `Options` or from a model."""
    return {name: getattr(holder, name) for name in STORED}
