"""The analyses that a batch can run."""

JOBS = {
    "speckle": "kinestack.jobs.speckle:analyze",
    "activity": "kinestack.jobs.dynamics:follow_activity",
    "lsci": "kinestack.jobs.dynamics:map_perfusion",
    "history": "kinestack.jobs.dynamics:study_histories",
    "pca": "kinestack.jobs.filtering:filter_stack",
    "sar-segment": "kinestack.jobs.sar:segment",
    "sar-merge": "kinestack.jobs.sar:merge",
    "sar-texseg": "kinestack.jobs.sar:texseg",
    "sar-colseg": "kinestack.jobs.sar:colseg",
    "vibration": "kinestack.jobs.vibration:analyze",
    "sound": "kinestack.jobs.vibration:recover_sound",
    "rod": "kinestack.jobs.vibration:rod_modulus",
    "magnify": "kinestack.jobs.magnification:magnify",
    "flow": "kinestack.jobs.flow:estimate_flow",
    "compress": "kinestack.jobs.compression:compress",
}
"""Each verb's job: a function of one path, an `Output`, a `Reading`, a `Running` and its own
options, which returns a `Summary`. The verb's command is `kinestack.cli.VERB.command`, or for
GROUP-VERB, `kinestack.cli.GROUP.VERB`."""

NEED_CAPTURE_RATE = ("vibration", "sound", "rod", "magnify")
"""The verbs that take a video's stored rate only with ``fps="file"``."""
