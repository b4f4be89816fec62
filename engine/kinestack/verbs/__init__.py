"""How a subject declares its verbs and their options.

Nothing here imports a numerical library, and no declaration may, so that help is instant.
"""

from kinestack.verbs.measurement import Measurement
from kinestack.verbs.option import REQUIRED, Option, changed, checking, chosen
from kinestack.verbs.verb import Summary, Verb

__all__ = ["REQUIRED", "Measurement", "Option", "Summary", "Verb", "changed", "checking", "chosen"]
