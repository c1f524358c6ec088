"""The serialized form of one model."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from tsgen.data.schema import Schema
from tsgen.errors import TsgenError
from tsgen.models.protocols import SeriesModel, Task, get_tasks
from tsgen.serialization.registry import get_kind, get_model_class


class ModelRecord(BaseModel, frozen=True, extra="forbid"):
    kind: str  # the registry key
    roles: list[Task]
    settings: dict[str, Any]
    data_schema: Schema
    codec: dict[str, Any] | None  # the training table's codec, if any
    held_out: dict[str, Any] | None = None  # an imputer's validation errors
    moments: dict[str, Any] | None = None  # to which a generator's samples are calibrated
    common_factors: dict[str, Any] | None = None  # of a generator's series
    holiday_levels: dict[str, Any] | None = None  # which are added to a generator's samples
    layout: dict[str, Any] | None = None  # of linked tables, whose merged table the codec describes
    past_only: bool = False  # whether it was fitted for causal imputation
    level_columns: list[str] = []  # whose magnitude differs widely between series
    arrays: dict[str, Any] = Field(default={}, exclude=True)
    source: str = Field(default="The saved model", exclude=True)  # for error messages

    @classmethod
    def from_model(cls, model: SeriesModel, codec: dict[str, Any] | None = None) -> ModelRecord:
        return cls(
            kind=get_kind(type(model)),
            roles=get_tasks(model.capabilities),
            settings=model.settings.model_dump(mode="json"),
            data_schema=model.schema,
            codec=codec,
            arrays=model.to_arrays(),
        )

    @property
    def name(self) -> str:
        return self.settings.get("name", self.kind)

    def build(self, device: str = "auto") -> SeriesModel:
        """Restore the model, and move a network to `device`: auto, cpu, cuda or cuda:N."""
        try:
            model = get_model_class(self.kind).restore(self.data_schema, self.settings, self.arrays)
        except KeyError as error:
            raise TsgenError(f"{self.source} cannot be used: it lacks {error}.") from error
        except ValidationError as error:
            raise TsgenError(f"{self.source} cannot be used: {describe_invalid_field(error)}") from error
        except (ValueError, TypeError) as error:
            raise TsgenError(f"{self.source} cannot be used. {error}") from error
        model.move_to_device(device)
        return model

    def parse_field[T: BaseModel](self, field_class: type[T], fields: dict[str, Any]) -> T:
        """Validate a field such as `codec`, whose class belongs to another package."""
        try:
            return field_class.model_validate(fields)
        except ValidationError as error:
            raise TsgenError(f"{self.source} cannot be used: {describe_invalid_field(error)}") from error


def describe_invalid_field(error: KeyError | ValidationError) -> str:
    if isinstance(error, KeyError):
        return f"its '{error.args[0]}' is missing or invalid."
    details = error.errors()[0]
    is_unknown = details["type"] in ("extra_forbidden", "unexpected_keyword_argument")
    name = next((part for part in reversed(details["loc"]) if isinstance(part, str)), "tree")
    return f"its '{name}' is {'unknown to this version of tsgen' if is_unknown else 'missing or invalid'}."
