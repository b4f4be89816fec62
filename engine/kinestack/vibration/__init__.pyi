from .analysis import Vibration, analyze, displacement
from .fabric.model import FabricModel, FabricPrediction, fit_fabric, spectrum_features
from .modal_files import write_modes
from .modes import Evidence, Mode
from .points.sensors import Points, Sensor, measure_points
from .rod.modulus import Rod, rod_modulus
from .sound.recovery import Sound, recover_sound

__all__ = [
    "Evidence",
    "FabricModel",
    "FabricPrediction",
    "Mode",
    "Points",
    "Rod",
    "Sensor",
    "Sound",
    "Vibration",
    "analyze",
    "displacement",
    "fit_fabric",
    "measure_points",
    "recover_sound",
    "rod_modulus",
    "spectrum_features",
    "write_modes",
]
