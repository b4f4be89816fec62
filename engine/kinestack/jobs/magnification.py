"""Motion magnification, from a file to a video and its report."""

from pathlib import Path
from typing import Any

from kinestack.errors import InputError
from kinestack.jobs.folder import Output
from kinestack.jobs.setting import Reading, Running, Summary, write_page
from kinestack.magnify import write
from kinestack.report import magnification as report

_SUFFIXES = "mp4", "mkv", "h5", "npy", "tif"


def magnify(
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    *,
    suffix: str = "mp4",
    **options: Any,
) -> Summary:
    """Run `kinestack.magnify.write` on a file."""
    if suffix not in _SUFFIXES:
        raise InputError(f"suffix is {suffix!r}; give one of {', '.join(_SUFFIXES)}")
    name = f"magnified.{suffix}"
    with output.staged([name, *report.FILES], [path]) as folder, reading.open(path) as stack:
        record = write(stack, folder / name, **options, **running.keywords)
        names = "source", "device", "fps", "fps_source", "gain", "largest_change"
        values = {key: getattr(record, key) for key in names}
        values |= {"method": record.parameters["method"], "file": name}
        values |= dict(zip(("low", "high"), record.band, strict=True))
        return write_page(report.page(record, name), folder, values)
