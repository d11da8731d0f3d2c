"""Telling whether two spellings of a unit mean the same, as "m/s" and "m s-1" do."""

import re
from collections import Counter
from unicodedata import normalize

_SPELLINGS = {
    "K": "k kelvin kelvins degk degreek degreesk degreekelvin degreeskelvin °k",
    "degC": "c celsius degc degreec degreesc degcelsius degreecelsius degreescelsius °c",
    "m": "meter meters metre metres gpm",
    "cm": "centimeter centimeters centimetre centimetres",
    "kg": "kg kilogram kilograms",
    "mm": "millimeter millimeters millimetre millimetres",
    "s": "sec second seconds",
    "h": "hr hour hours",
    "d": "day days",
    "psu": "psu",
    "Pa": "pascal pascals",
    "hPa": "hpa mb mbar millibar millibars hectopascal hectopascals",
    "V": "volt volts",
    "%": "percent",
    "count": "count counts",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_FACTOR = re.compile(
    r"(/?)\s*(?:([^\W\d]+|[°%][^\W\d]*)(?:\^|\*\*)?([-+]?\d+)?|(\d+\.?\d*(?:e-?\d+)?))"
)
_UNSTATED = "", "none", "unknown", "n/a", "-", "~"


def same_units(ours: str | None, theirs: str | None) -> bool:
    """Return False only if both units are stated, and they are not two spellings of one unit."""
    if (
        ours is None
        or theirs is None
        or {ours.strip().lower(), theirs.strip().lower()} & {*_UNSTATED}
    ):
        return True
    a, b = _powers(ours), _powers(theirs)
    # Some files leave out the spaces, as in "Wm-2".
    return a == b or _without_spaces(a) == _without_spaces(b)


def _without_spaces(powers: dict[str, int]) -> str:
    return "".join(name if power == 1 else f"{name}{power}" for name, power in powers.items())


def _powers(units: str) -> dict[str, int]:
    """Return the power of each symbol in a unit, as {"m": 1, "s": -1} for "m/s"."""
    text = normalize("NFKC", units).replace("−", "-").replace(" per ", "/")
    text = re.sub(r"(?i)\b(deg(?:rees?)?)[ _]", r"\1", text)
    text = re.sub(r"dimensionless|unitless|fraction|\(0 ?- ?1\)", "1", text)
    text = re.sub(r"/\s*\((.*?)\)", lambda it: "/" + "/".join(re.split(r"[ .]+", it[1])), text)
    powers = Counter[str]()
    for divides, word, power, number in _FACTOR.findall(text):
        symbol = _SYMBOLS.get(word.lower(), word.replace("μ", "u")) or f"{float(number):g}"
        powers[symbol] += int(power[:4] or 1) * (-1 if divides else 1)
    return {symbol: power for symbol, power in powers.items() if power and symbol != "1"}
