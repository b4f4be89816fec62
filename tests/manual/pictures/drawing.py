"""The list of the manual's pictures, and how one is stored."""

import io

from PIL import Image

from kinestack.app.notebook import views
from kinestack.report.page import Figure
from tests.manual.examples import ROOT

FOLDER = ROOT / "docs" / "pictures"
PICTURES = {}
_LARGEST = 1100, 900


def picture(function):
    """List a function that returns a PIL image or a Matplotlib figure, under its own name."""
    PICTURES[function.__name__.replace("_", "-")] = function
    return function


def of_report(result, name=None):
    """Return a figure of a result's report; its main one by default."""
    return views._chosen(result, Figure, name).image


def store(name):
    image = PICTURES[name]()
    if not isinstance(image, Image.Image):
        image.savefig(png := io.BytesIO(), format="png", dpi=150, bbox_inches="tight")
        image = Image.open(png)
    image = image.convert("RGB")
    image.thumbnail(_LARGEST, Image.Resampling.LANCZOS)
    FOLDER.mkdir(exist_ok=True)
    image.save(FOLDER / f"{name}.webp", quality=85, method=6)
