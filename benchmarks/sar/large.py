"""The command on a 10,000² GeoTIFF: ``python -m benchmarks.sar.large FOLDER [BUDGET_MB]``.

Its peak memory, less that of the same command on a small part, must stay within the budget.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rasterio

import kinestack as ks

SIDE, PATCH = 10_000, 1000


def write_scene(path):
    truth = np.tile(ks.simulate.sar_scene((PATCH, PATCH)).backscatter, SIDE // PATCH)
    place = {"crs": "EPSG:32611", "transform": rasterio.Affine(10, 0, 4e5, 0, -10, 4e6)}
    with rasterio.open(path, "w", "GTiff", SIDE, SIDE, 1, dtype="float32", **place) as file:
        for top in range(0, SIDE, PATCH):
            image = truth * ks.simulate.sar_scene(truth.shape, regions=1, seed=top).image
            file.write(image, 1, window=((top, top + PATCH), (0, SIDE)))


def run(folder, *options):
    """Seconds and peak megabytes."""
    command = [sys.executable, "-m", "kinestack", "sar", "segment", folder / "scene.tif"]
    command += ["--scale", "intensity", "-o", folder / "out", "--overwrite", *options]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    folder, budget = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 500
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "scene.tif").exists():
        write_scene(folder / "scene.tif")
        # Linux passes a process's peak on to its children, so a fresh one does the measuring.
        sys.exit(subprocess.call([sys.executable, "-m", __spec__.name, *sys.argv[1:]]))
    floor = run(folder, "--roi", "0:128,0:128")
    seconds, peak = run(folder, "--memory", f"{budget}MB")
    print(f"small: {floor[0]:.1f} s, {floor[1]:.0f} MB; whole: {seconds:.0f} s, {peak:.0f} MB")
    assert peak - floor[1] <= budget
