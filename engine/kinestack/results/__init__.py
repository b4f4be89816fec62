"""The type that every analysis returns, and its file."""

from kinestack.results.file import FORMAT_VERSION, load
from kinestack.results.result import Record, Result

__all__ = ["FORMAT_VERSION", "Record", "Result", "load"]
