"""Regions, from a recording or from the output of an earlier run."""

from typing import Any

import numpy as np

from kinestack import backend
from kinestack.errors import InputError
from kinestack.job import Job
from kinestack.results import load
from kinestack.results.file import result_file
from kinestack.speckle import inputs
from kinestack.speckle.region_files import Frame
from kinestack.speckle.segmentation import method
from kinestack.speckle.segmentation.features import features_of
from kinestack.speckle.segmentation.result import Segmentation
from kinestack.speckle.segmentation.verbs import SEGMENT

LABELS = "labels.png"


def segment(
    job: Job, recording: Any, count: int | None, regions: Any, labels: Any, **options: Any
) -> Segmentation:
    from PIL import Image

    picture = job.output.path(LABELS)
    if (saved := result_file(recording)) is None:
        data = job.open(recording, laser=True)
        options["mask"] = inputs.mask_of(job, options["mask"], data)
        painted = inputs.regions_of(job, labels or regions, data)
    else:
        _refuse_reading(job, options)
        data, options = load(saved), {}
        shape = features_of(method.analysed(data, {})).shape
        painted = inputs.regions_in(labels or regions, Frame.of_result(data, shape))
    result = method.segment(data, count, labels=painted, **options, **job.running)
    Image.fromarray((backend.to_host(result.labels) + 1).astype(np.uint8)).save(picture, "PNG")
    return result.recording(**inputs.recorded_regions(regions))


def _refuse_reading(job: Job, options: dict[str, Any]) -> None:
    """Refuse the options that would be without effect on maps that are made already."""
    for option in (*(each for each in SEGMENT.options if each.name in options), *SEGMENT.takes):
        if job.settings[option.name] != option.default:
            raise InputError(
                f"{option.flags[0]} applies to a recording, not to a result; give the recording "
                "instead, or leave it out"
            )
