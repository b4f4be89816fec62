"""The verbs that belong to no subject."""

from dataclasses import replace

from kinestack.verbs import Verb, shared

REPORT = Verb(
    "report",
    "Draw the report of a saved result.",
    run="kinestack.app.runner:report_file",
    inputs=[shared.argument("result", "A saved result, or the folder of a run.")],
    options=[
        replace(shared.OUT, default=None, help="The folder to write into; by default the result's.")
    ],
    takes=(*shared.FIGURES, shared.OVERWRITE),
)
INFO = Verb(
    "info",
    "Print a recording's shape, type and frame rate, and where the rate came from.",
    run="kinestack.app.tools:info",
)
CONVERT = Verb(
    "convert",
    "Copy a recording, or a part of it, to HDF5, TIFF, Zarr or npy.",
    run="kinestack.app.tools:convert",
    options=[shared.output_file("A name in .h5, .tif, .zarr or .npy.")],
    takes=(*shared.CORRECTIONS, *shared.READING, shared.MEMORY, shared.OVERWRITE),
)
