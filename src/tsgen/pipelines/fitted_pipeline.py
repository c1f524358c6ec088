"""A fitted model together with the codec of its training table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tsgen.data.schema import Schema
from tsgen.data.series import Series
from tsgen.errors import TsgenError
from tsgen.models.calibration.moments import CohortMoments
from tsgen.models.common_factors import CommonFactors
from tsgen.models.holiday_levels import HolidayLevels
from tsgen.models.protocols import SeriesModel
from tsgen.pipelines.outside_models import import_outside_models
from tsgen.pipelines.validation_error import HeldOutRecord
from tsgen.serialization.archive import read_records
from tsgen.serialization.model_record import ModelRecord
from tsgen.tables.codec import Codec
from tsgen.tables.io.frames import from_array
from tsgen.tables.linked.layout import LinkedLayout
from tsgen.tables.options import TableOptions
from tsgen.tables.table import Table


@dataclass(frozen=True)
class FittedPipeline:
    model: SeriesModel
    codec: Codec
    held_out: HeldOutRecord | None = None
    moments: CohortMoments | None = None
    common_factors: CommonFactors | None = None
    holiday_levels: HolidayLevels | None = None
    past_only: bool = False
    level_columns: Sequence[str] = ()
    layout: LinkedLayout | None = None  # of linked tables, whose merged table the codec describes

    @property
    def is_causal(self) -> bool:
        """The default of `past_only`. Earlier versions recorded it only with the held-out errors."""
        return self.past_only or bool(self.held_out and self.held_out.past_only)

    def check_table(self, table: Table) -> None:
        """Raise if the model needs linked tables, and `table` is not merged from them."""
        if self.layout and not table.structure:
            raise TsgenError(
                f"The model was fitted to the linked tables {', '.join(self.layout.tables)}, and can only sample or "
                "impute those. Pass a dict of them, or --table NAME=FILE for each."
            )

    def add_holiday_effects(self, sample: Series) -> Series:
        """Return a `sample` of the model, which generates ordinary days, with the levels of its holidays."""
        if not (self.holiday_levels and (calendar := self.codec.time_axis.holidays)):
            return sample
        wall_clock = self.codec.build_row_index(sample.times, sample.offsets).wall_clock
        assert wall_clock is not None
        return self.holiday_levels.add_effects(
            replace(sample, wall_clock=wall_clock, holidays=calendar.identify_holidays(wall_clock))
        )

    @classmethod
    def from_record(cls, record: ModelRecord, device: str = "auto") -> FittedPipeline:
        return cls(
            record.build(device),
            load_codec(record),
            load_held_out_record(record),
            record.parse_field(CohortMoments, record.moments) if record.moments else None,
            record.parse_field(CommonFactors, record.common_factors) if record.common_factors else None,
            record.parse_field(HolidayLevels, record.holiday_levels) if record.holiday_levels else None,
            past_only=record.past_only,
            level_columns=record.level_columns,
            layout=load_layout(record),
        )

    def to_record(self) -> ModelRecord:
        record = ModelRecord.from_model(self.model, self.codec.model_dump(mode="json"))
        fields = {
            "held_out": self.held_out,
            "moments": self.moments,
            "common_factors": self.common_factors,
            "holiday_levels": self.holiday_levels,
            "layout": self.layout,
        }
        return record.model_copy(
            update={name: field and field.model_dump() for name, field in fields.items()}
            | {"past_only": self.past_only, "level_columns": list(self.level_columns)}
        )


class LazyModelArchive(Sequence[FittedPipeline]):
    """The pipelines in a model file. Each is built on first access, so that imputation imports no generator."""

    def __init__(self, path: Path, device: str, config_dir: Path | None) -> None:
        if config_dir:
            import_outside_models(config_dir)
        self.records, self.device = read_records(path), device
        self.cache = {0: FittedPipeline.from_record(self.records[0], device)}

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: Any) -> Any:
        if (absolute_index := range(len(self))[index]) not in self.cache:
            self.cache[absolute_index] = FittedPipeline.from_record(self.records[absolute_index], self.device)
        return self.cache[absolute_index]


def load_codec(record: ModelRecord) -> Codec:
    return (
        record.parse_field(Codec, record.codec) if record.codec else _build_window_codec(record.data_schema)
    )


def load_layout(record: ModelRecord) -> LinkedLayout | None:
    return record.parse_field(LinkedLayout, record.layout) if record.layout else None


def load_held_out_record(record: ModelRecord) -> HeldOutRecord | None:
    return record.parse_field(HeldOutRecord, record.held_out) if record.held_out else None


def _build_window_codec(schema: Schema) -> Codec:
    """Build a codec for a model of a benchmark data set: windows as arrays, or as tables with the channel names."""
    windows = np.broadcast_to(schema.per_channel("mean"), (1, schema.steps, schema.width))
    codec = Codec.fit(from_array(windows, schema.per_channel("name").tolist()), TableOptions(), "sample")[0]
    return Codec.model_validate(codec.model_dump() | {"series_count": schema.windows})
