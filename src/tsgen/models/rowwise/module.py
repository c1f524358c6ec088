"""The adapter of `rowwise` for the training app."""

from tsgen.models.adapter import NumpyAdapter
from tsgen.models.base import Generator
from tsgen.models.rowwise.model import Rowwise


class RowwiseModule(NumpyAdapter, Generator, model_class=Rowwise):
    class Settings(NumpyAdapter.Settings, Rowwise.Settings):
        pass
