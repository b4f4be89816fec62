"""The type that every analysis returns, and its file."""

from kinestack.results.file import FORMAT_VERSION, load
from kinestack.results.record import Maps, Record
from kinestack.results.result import Result

__all__ = ["FORMAT_VERSION", "Maps", "Record", "Result", "load"]
