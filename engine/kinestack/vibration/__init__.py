"""Visual vibrometry: from a video to modes, material properties and sound."""

from kinestack.vibration.analysis import Vibration, analyze, displacement
from kinestack.vibration.fabric import FabricModel, fit_fabric, spectrum_features
from kinestack.vibration.modes import Mode
from kinestack.vibration.rod import Rod, rod_modulus
from kinestack.vibration.sound import Sound, recover_sound

__all__ = [
    "FabricModel",
    "Mode",
    "Rod",
    "Sound",
    "Vibration",
    "analyze",
    "displacement",
    "fit_fabric",
    "recover_sound",
    "rod_modulus",
    "spectrum_features",
]
