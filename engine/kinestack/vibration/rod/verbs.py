"""The verb ``rod``."""

from collections.abc import Mapping
from typing import Any

from kinestack.errors import InputError
from kinestack.verbs import REQUIRED, Option, Verb
from kinestack.verbs.values import Number, Positive
from kinestack.vibration.verbs import RECORDING, REGION

_LENGTH = Positive(unit="m", form="LENGTH", advice="a positive length, as 3mm or 0.003")
_ERROR = Number(0, unit="m", form="LENGTH", advice="a length from 0, as 20um or 2e-5")

SIZES: tuple[Option[Any], ...] = (
    Option("length", REQUIRED, _LENGTH, "The free length, as 55.88cm, 22in, or 0.5588 in m."),
    Option("density", REQUIRED, Positive(), "The material's density, in kg/m³."),
    Option("diameter", None, _LENGTH, "The diameter of a round rod."),
    Option("thickness", None, _LENGTH, "The thickness of a bar, along its motion."),
    Option("length_error", 0.0, _ERROR, "The standard error of the length."),
    Option("density_error", 0.0, Number(0), "The standard error of the density."),
    Option("section_error", 0.0, _ERROR, "That of the diameter or the thickness."),
    Option("near", None, Positive(unit="Hz", form="HZ"), "A guess at the first mode."),
)


def checked_section(sizes: Mapping[str, Any]) -> float:
    """Return the diameter or the thickness, if the sizes are those of a slender solid rod."""
    if (sizes["diameter"] is None) == (sizes["thickness"] is None):
        raise InputError("give either the diameter of a round rod or the thickness of a bar")
    length, density = sizes["length"], sizes["density"]
    section: float = sizes["diameter"] or sizes["thickness"]
    if length > 30 or section > length / 5 or density < 25:
        raise InputError(
            f"a rod {length:g} m long and {section:g} m thick, of {density:g} kg/m³, is not a "
            "slender solid one; give metres and kg/m³, as in 0.56, 0.0032 and 2700"
        )
    return section


ROD = Verb(
    "rod",
    "Find Young's modulus of a clamped rod from its vibration.",
    run="kinestack.vibration.rod.run:rod",
    inputs=[RECORDING],
    options=(*SIZES, REGION),
    pages={"vibration.Rod": "kinestack.vibration.rod.page"},
    check=checked_section,
    batch="rod",
    study=(),
)
