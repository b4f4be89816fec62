from .analysis import Vibration, analyze, displacement
from .fabric.model import FabricModel, FabricPrediction, fit_fabric, spectrum_features
from .modal_files import write_modes
from .modes import Evidence, Mode
from .rod.modulus import Rod, rod_modulus
from .sound.recovery import Sound, recover_sound

__all__ = [
    "Evidence",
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
    "write_modes",
]
