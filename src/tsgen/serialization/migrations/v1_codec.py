"""The upgrade of a format 1 "layout" to a format 2 codec that encodes exactly the same channels."""

import re
from typing import Any

import pandas as pd

from tsgen.data.time_units import DAY
from tsgen.tables.time.formats import TimeFormat
from tsgen.tables.time.text_format import format_utc_offset

BUSINESS_DAYS = {"slot": DAY, "runs": [(0, 2), (4 * DAY, 3)]}  # a week begins on a Thursday, as 1970 did


def upgrade_layout(layout: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    options, clock = layout["options"], layout["clock"]
    types = {column["name"]: column["dtype"] for column in layout["columns"]}
    ranges = {channel["name"]: (channel["low"], channel["high"]) for channel in schema["channels"]}
    calendar = clock["calendar"]
    if calendar["unit"] == "business day":
        calendar = calendar | {"unit": "day", "open_hours": BUSINESS_DAYS}
    bands = layout["bands"] and {
        "sentence": layout["held_out"],
        "half_widths": layout["bands"]["half_widths"],
    }
    return {
        key: layout[key] for key in ("form", "decimal", "header", "series", "staged", "population", "gaps")
    } | {
        "options": options | {"id": [options["id"]] if options["id"] else []},
        "spread": layout["variables"],
        "columns": [
            _upgrade_column(column, ranges.get(column["name"], (0.0, 0.0))) for column in layout["columns"]
        ],
        "spelling": layout["time"] and _upgrade_time_format(layout["time"], types),
        "clock": clock | {"calendar": calendar},
        "ids": [{"name": options["id"], "offset": layout["id_offset"]}] if options["id"] else [],
        "held_out": bands,
    }


def _upgrade_column(old: dict[str, Any], span: tuple[float, float]) -> dict[str, Any]:
    column = {key: old[key] for key in ("name", "dtype", "static")} | {"kind": old["role"]}
    style = {"decimals": old["decimals"], "pattern": old["pattern"]}
    fields_by_role = {
        "category": {"levels": old["levels"]},
        "number": {"style": style, "usual": span},
        "key": {"style": style},
        "counter": {"kind": "row-number", "first": old["start"]},
    }
    return column | fields_by_role.get(old["role"], {})


def _upgrade_time_format(old: dict[str, Any], types: dict[str, str]) -> dict[str, Any]:
    columns, kind, face = old["columns"], old["kind"], {"fields": old["clock_fields"]}
    shared = {"columns": columns, "zone": old["zone"]}
    if kind == "number":
        return shared | {"kind": "number"}
    if kind == "elapsed":
        return shared | {
            "kind": "elapsed",
            "face": None if types[columns[0]].startswith("timedelta") else face,
        }
    if kind == "parts":
        return shared | {"kind": "parts", "parts": {name.strip().lower(): name for name in columns}}
    date = {"columns": columns[:1], "zone": old["zone"]} | _upgrade_date_format(old, types[columns[0]])
    if kind == "timestamp":
        return date
    hours_only = old["clock_fields"] == 1
    parts = {"hour" if hours_only else "clock": columns[1]}
    return shared | {"kind": "parts", "date": date, "parts": parts, "face": None if hours_only else face}


def _upgrade_date_format(old: dict[str, Any], dtype: str) -> dict[str, Any]:
    if old["format"] is None or old["date_objects"]:
        return {
            "kind": "typed",
            "date_objects": old["date_objects"],
            "period": dtype if dtype.startswith("period") else None,
        }
    texts = {}
    if "%z" in old["format"]:
        zone = TimeFormat(columns=[], zone=old["zone"]).tzinfo
        for east in {
            int(pd.Timestamp(2020, month, 1, tz=zone).utcoffset().total_seconds()) for month in (1, 7)
        }:
            texts[east] = {"Z": "Z", "+0000": format_utc_offset(east).replace(":", "")}.get(
                old["offset_style"], format_utc_offset(east)
            )
    return {"kind": "written", "days": {"pattern": re.sub("%z", "", old["format"])}, "zone_texts": texts}
