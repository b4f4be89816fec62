"""Opening a video or a sound file with PyAV."""

from pathlib import Path
from typing import Any


def open_container(path: Path, options: dict[str, str]) -> Any:
    """The file's container, whatever the encoding of its tags."""
    import av

    # From version 19, PyAV takes any tags and refuses this option.
    is_old = int(av.__version__.partition(".")[0]) < 19
    tags: dict[str, Any] = {"metadata_errors": "ignore"} if is_old else {}
    return av.open(str(path), container_options=options, **tags)
