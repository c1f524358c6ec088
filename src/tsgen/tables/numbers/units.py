"""Units of measurement, as far as needed to put the cells of one column on one scale."""

import re
from typing import NamedTuple


class Unit(NamedTuple):
    """A number in this unit equals `factor * number + offset` in the base unit of `dimension`."""

    dimension: str
    factor: float = 1.0
    offset: float = 0.0


SI_PREFIXES = {"": 1, "p": 1e-12, "n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}  # fmt: skip
BYTE_PREFIXES = {f"{letter}i": 1024**power for power, letter in enumerate("KMGT", 1)} | {"K": 1e3}
SI_UNITS = "W Wh Wp VA VAh var varh V A Ah Ω ohm Hz J N Pa g m L l s S Sv lx mol Eq IU cal B bit bps"
# Dimension -> the space-separated spellings of a unit -> its factor.
OTHER_UNITS: dict[str, dict[str, float]] = {
    "m": {"cm": 0.01, "in inch inches": 0.0254, "ft feet": 0.3048, "yd": 0.9144, "mi mile": 1609.344},
    "g": {"mcg": 1e-6, "kgs": 1e3, "t": 1e6, "lb lbs pound": 453.59237, "oz": 28.349523125},
    "L": {"dL dl": 0.1, "cL cl": 0.01, "m3": 1e3},
    "s": {"sec second": 1, "min minute": 60, "h hr hrs hour": 3600, "d day": 86_400, "week": 604_800},
    "year": {"year yr yrs": 1, "month": 1 / 12},
    "Pa": {"hPa mbar mb": 100, "bar": 1e5, "psi": 6894.757, "mmHg": 133.3224, "inHg": 3386.389},
    "B": {f"{prefix}B": factor for prefix, factor in BYTE_PREFIXES.items()} | {"byte": 1},
    "m/s": {"kph kmh": 1 / 3.6, "mph": 0.44704, "kn kt kts knot": 1852 / 3600},
    "ppm": {"ppm": 1, "ppb": 1e-3},
    "°C": {"°C C degC oC": 1},
    **{name: {name: 1} for name in ("%", "°", "K", "dB", "dBm", "dBA", "bpm", "rpm", "lux")},
}
UNITS = {
    prefix + name: Unit("L" if name == "l" else name, factor)
    for name in SI_UNITS.split()
    for prefix, factor in SI_PREFIXES.items()
}
UNITS |= {
    name: Unit(dimension, factor)
    for dimension, factors in OTHER_UNITS.items()
    for names, factor in factors.items()
    for name in names.split()
}
UNITS |= dict.fromkeys(["°F", "F", "degF", "oF"], Unit("°C", 5 / 9, -160 / 9))
# KW and Kg are common misspellings. The case of any other prefix is significant: mW is not MW.
UNITS_BY_LOWER_CASE = {name.lower(): unit for name, unit in UNITS.items() if name[0] == "k" or (len(name) > 3 and name[0] != "M")}  # fmt: skip
# Multipliers without a unit, as in 1.2k. "1" stands for a number without one.
MAGNITUDES = {
    name: Unit("1", factor)
    for names, factor in {"1": 1, "k K": 1e3, "m M mn MM Mio million": 1e6, "b B bn G billion": 1e9, "T": 1e12}.items()
    for name in names.split()
}  # fmt: skip


def find_unit(text: str) -> Unit | None:
    """Return the known unit `text`, which may be a quotient such as mg/dL."""
    numerator, *denominators = text.replace(" ", "").split("/")
    unit = (
        UNITS.get(numerator)
        or UNITS.get(_to_singular(numerator))
        or UNITS_BY_LOWER_CASE.get(numerator.lower())
    )
    for denominator in map(parse_unit, denominators):
        unit = unit and Unit(f"{unit.dimension}/{denominator.dimension}", unit.factor / denominator.factor)
    return unit


def parse_unit(text: str) -> Unit:
    """Like `find_unit`, but an unknown unit is a dimension of its own."""
    return find_unit(text) or Unit(_to_singular(text.lower()))


def _to_singular(text: str) -> str:
    return re.sub(r"(?<=[a-z]{3})s$", "", text)
