"""Serialization of arbitrarily nested fitted objects as a few flat arrays."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator, ValidationInfo

from tsgen.data.series import Array


def pack_tree(tree: Any) -> dict[str, Array]:
    """Return one flat array per dtype, and under "tree" the JSON in which each array is (dtype, offset, shape)."""
    buffers: dict[str, bytearray] = defaultdict(bytearray)

    def store_array(array: Array) -> tuple[str, int, tuple[int, ...]]:
        buffer = buffers[array.dtype.name]
        buffer += array.tobytes()
        return array.dtype.name, len(buffer) // array.itemsize - array.size, array.shape

    text = json.dumps(tree, default=store_array, separators=(",", ":"))
    arrays = {dtype: np.frombuffer(buffer, dtype) for dtype, buffer in buffers.items()}
    return {"tree": np.frombuffer(text.encode(), np.uint8), **arrays}


def _unpack_array(value: Any, info: ValidationInfo) -> Array:
    if info.context is None:
        return np.asarray(value)
    dtype, start, shape = value
    return info.context[dtype][start : start + int(np.prod(shape))].reshape(shape)


# In JSON, as in a codec, an array is a nested list.
SerializableArray = Annotated[
    Array, PlainValidator(_unpack_array), PlainSerializer(np.ndarray.tolist, when_used="json")
]


class ArraySerializable(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """Its fields may also be dataclasses whose arrays are annotated as `SerializableArray`."""

    def to_arrays(self) -> dict[str, Array]:
        return pack_tree(self.model_dump())

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls.model_validate_json(arrays["tree"].tobytes(), context=dict(arrays))


def add_prefix(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def split_by_prefix(arrays: Mapping[str, Array], prefix: str) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the arrays whose names have `prefix`, without it, and the other arrays."""
    matching = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    return matching, {name: array for name, array in arrays.items() if not name.startswith(prefix)}
