"""All verbs, in the order of the help."""

from kinestack.app import verbs as tools
from kinestack.bench import verbs as bench
from kinestack.flow import verbs as flow
from kinestack.learn import verbs as learn
from kinestack.magnify import verbs as magnify
from kinestack.sar import verbs as sar
from kinestack.speckle.activity import verbs as activity
from kinestack.speckle.classes import verbs as classes
from kinestack.speckle.history import verbs as history
from kinestack.speckle.lsci import verbs as lsci
from kinestack.speckle.pca import verbs as pca
from kinestack.speckle.segmentation import verbs as segmentation
from kinestack.tensor import verbs as tensor
from kinestack.texture import verbs as texture
from kinestack.verbs import Verb
from kinestack.vibration import verbs as vibration
from kinestack.vibration.fabric import verbs as fabric
from kinestack.vibration.points import verbs as points
from kinestack.vibration.rod import verbs as rod
from kinestack.vibration.sound import verbs as sound

_MODULES = (
    *(classes, segmentation, activity, lsci, history, pca),
    *(vibration, points, rod, fabric, sound, learn, magnify),
    *(flow, texture, tensor, sar, tools, bench),
)
VERBS = [verb for module in _MODULES for verb in vars(module).values() if isinstance(verb, Verb)]
GROUPS = {
    "tensor": "Tensor PCA of volumes: compress, classify and search.",
    "sar": "Cut radar scenes into regions.",
    "train": "Train the networks that kinestack sound can apply.",
    "batch": "Run a command on many recordings; a rerun resumes.",
    "study": "Compare a table's recordings by group and over time.",
}
"""The help of each word that stands before several verbs."""
