from .analysis import Vibration, analyze, displacement
from .fabric import FabricModel, FabricPrediction, fit_fabric, spectrum_features
from .modes import Mode
from .rod import Rod, rod_modulus
from .sound import Sound, recover_sound

__all__ = [
    "FabricModel",
    "FabricPrediction",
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
