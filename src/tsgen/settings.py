"""Validated settings, which report an invalid value as a one-line TsgenError."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, ValidationError

from tsgen.errors import TsgenError

SECONDS_PER_UNIT = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
UnitFraction = Annotated[float, Field(ge=0, lt=1)]


def parse_duration(duration: object) -> float:
    match = re.fullmatch(r"(\d+\.?\d*)\s*([a-z]*)", str(duration).strip().lower())
    if not match or match[2] not in SECONDS_PER_UNIT:
        raise ValueError("write a duration such as 90s, 10min or 2h")
    return float(match[1]) * SECONDS_PER_UNIT[match[2]]


Duration = Annotated[PositiveFloat, BeforeValidator(parse_duration)]


def check_seed(seed: int) -> None:
    if seed < 0:
        raise TsgenError(f"seed={seed}: a seed cannot be negative.")


class ValidatedSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first_error = error.errors()[0]
            if first_error["type"] == "missing":
                raise TsgenError(f"The setting '{first_error['loc'][0]}' is missing.") from None
            raise TsgenError(
                f"{first_error['loc'][0]}={first_error['input']}: {first_error['msg'].removeprefix('Value error, ')}."
            ) from None
