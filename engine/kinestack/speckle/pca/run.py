"""A stack filtered to some of its principal components, from file to file."""

from typing import Any

import numpy as np

from kinestack import io
from kinestack.errors import InputError
from kinestack.execution import Source
from kinestack.job import Job
from kinestack.pca import PrincipalComponents
from kinestack.pca.fitting import decompose
from kinestack.pca.pixels import mask_name, select
from kinestack.pca.solvers import check_size, held_count
from kinestack.quality.outliers import exclude_outlier_pixels
from kinestack.speckle.classes.eigenvalue_errors import eigenvalue_errors
from kinestack.speckle.classes.limits import Classes, classify, given_limits
from kinestack.speckle.classes.variances import Variances
from kinestack.speckle.inputs import mask_of
from kinestack.speckle.noise import estimate_noise
from kinestack.speckle.pca import page, ranks


def pca(
    job: Job,
    recording: str,
    keep: str,
    restore_means: bool,
    suffix: str,
    mask: Any,
    classes: Classes,
    z: float,
) -> PrincipalComponents:
    """Write the stack filtered to `keep`, such as ``"2-30,35"`` (from PC1) or ``"P3"``."""
    target, stack = job.output.path(f"filtered.{suffix}"), job.open(recording, laser=True)
    source = Source(job.context(), stack, least_frames=2)
    parts = [ranks.parse(text, len(stack)) for text in keep.split(",")]
    axis = source.time_axis
    limits = given_limits(classes, len(stack), axis.fps and axis.fps / axis.pace)
    spans = [part for part in parts if isinstance(part, range)]
    cuts = [end for span in spans for end in (span.start, span.stop)]
    count = held_count(source, [*cuts, *(limits or ())])
    check_size(source, count)

    used = mask_of(job, mask, stack)
    pixels = select(used, source)
    model = decompose(source, pixels, mask_name(used), count)
    named: dict[str, range] = {}
    if wanted := [part for part in parts if isinstance(part, str)]:
        if (found := limits) is None:
            pixels, model = exclude_outlier_pixels(source, pixels, model)
            errors = eigenvalue_errors(source, pixels, model)[0]
            variances = Variances(source.context, model)
            found, _ = variances.automatic_limits(errors, z, estimate_noise(source, pixels))
            job.notes += variances.shortfall(found[1])
        named, empty = classify(model.all_eigenvalues, found)
        if all(part in empty for part in parts):
            raise InputError(empty[wanted[0]])
        model = model.recording(classes="auto" if limits is None else list(limits), z=z)
        model = model.exhibiting(limits=(named["P1"].stop, named["P2"].stop))
    kept = np.unique([r for part in parts for r in named.get(str(part), part)]).astype(np.intp)

    dtype = np.promote_types(source.dtype, np.float32)
    with io.write_stack(target, stack.shape, dtype, fps=axis) as out:
        model.project(source, kept, out, restore_means=restore_means)
    with io.open(target) as written:
        model = model.exhibiting(frame=stack[0], filtered=written[0], file=target.name)
    job.notes += pixels.notes
    model = model.recording(keep=keep, restore_means=restore_means, kept=ranks.describe(kept))
    return model.exhibiting(
        time_scales=page.leading_time_scales(source.context, model, axis)
    ).to_host()
