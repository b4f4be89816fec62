"""The verb ``points``."""

from collections.abc import Mapping
from typing import Any

from kinestack.errors import InputError
from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.option import REQUIRED
from kinestack.verbs.values import Either, Number, Rectangle, Several, Value, Whole
from kinestack.vibration.verbs import LINE_DELAY, STATIC

_PLACE = Either((Several(Number(0), 2), Rectangle()))


class Places(Value):
    """Points and rectangles by name, from an option that is repeated."""

    def metavar(self) -> str:
        return "[NAME=]ROW,COLUMN|R0:R1,C0:C1"

    def wanted(self) -> str:
        return "a row and a column for each, as in tip=40,310, or a box, as in tip=30:50,290:330"

    def parse(self, text: str | list[str]) -> dict[str, Any]:
        places = {}
        for number, one in enumerate([text] if isinstance(text, str) else text, 1):
            name, _, place = one.rpartition("=")
            if (name := name.strip() or str(number)) in places:
                raise InputError(f"two points are called {name!r}; give each its own name")
            places[name] = _PLACE.parse(place)
        return places

    def check(self, value: Any) -> dict[str, Any]:
        named = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
        if not (places := {str(name): _PLACE.check(place) for name, place in named}):
            raise ValueError
        return places


PLACES = Option(
    "points",
    REQUIRED,
    Places(),
    "A point or a box to measure; repeat it for more.",
    flag="--point",
    many=True,
)
SIZE = Option("size", 21, Whole(5), "The side of the box around a point, in pixels.")


POINTS = Verb(
    "points",
    "Measure the displacement, velocity and acceleration of points on a filmed object.",
    run="kinestack.vibration.points.run:points",
    options=(PLACES, SIZE, STATIC, LINE_DELAY, shared.SCREEN),
    takes=[option for option in shared.READING if option is not shared.ROI],
    pages={"vibration.Points": "kinestack.vibration.points.page"},
    batch="points",
    study=(),
)
