"""Draw the manual's pictures from simulations: python -m tests.manual.pictures [NAME …]"""

import importlib
import sys
from pathlib import Path

from tests.manual.pictures import drawing

for module in Path(__file__).parent.glob("[a-z]*.py"):
    importlib.import_module(f"{__package__}.{module.stem}")
for name in sys.argv[1:] or drawing.PICTURES:
    drawing.store(name)
