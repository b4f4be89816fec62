"""Optical flow, dynamic textures, radar scenes and volumes."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from scipy import ndimage
from scipy.spatial.transform import Rotation

import kinestack as ks
from kinestack.report.plots import BLUE, GREEN, ORANGE
from tests import scenes
from tests.manual.pictures.drawing import picture


def panels(*titles, height=2.7):
    figure = Figure(figsize=(7.4, height), layout="constrained")
    axes = figure.subplots(1, len(titles))
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, fontsize=10)
        ax.set_axis_off()
    return figure, axes


@picture
def optical_flow():
    places = scenes.grid((192, 192))
    field = np.zeros_like(places)
    for centre, turn in ((-38, -22), 0.2), ((38, 22), -0.2):
        x, y = np.moveaxis(places - centre, -1, 0)
        field += (turn * np.exp(-(x**2 + y**2) / 2000))[..., None] * np.stack([-y, x], axis=-1)
    pair = scenes.displaced(field, noise=1)
    table = ks.flow.vectors(pair, grid=12)
    figure, (frame, colours, arrows) = panels(
        "One of two frames", "Flow: hue is direction", "Vectors and vorticity"
    )
    frame.imshow(pair[0], cmap="gray")
    colours.imshow(ks.flow.to_colours(ks.flow.estimate(pair)[0]))
    shown = arrows.imshow(
        table.vorticity[0], "RdBu_r", vmin=-0.45, vmax=0.45, extent=(0, 192, 192, 0)
    )
    arrows.quiver(table.x, table.y, table.u[0], table.v[0], angles="xy", width=0.006)
    figure.colorbar(shown, shrink=0.7, label="per frame")
    return figure


@picture
def dynamic_textures():
    kinds, size = ["drift", "shake", "swirl"], 48
    labels = kinds * 6
    clips = [scenes.clip(kind, seed, (9, size, size)) for seed, kind in enumerate(labels)]
    model = ks.texture.train(clips, labels)
    truth = np.array([[0, 0, 1, 1], [0, 2, 2, 1], [0, 2, 1, 1], [0, 0, 0, 1]])
    tiles = [scenes.clip(kinds[k], 50 + n, (9, size, size)) for n, k in enumerate(truth.flat)]
    answers = [model.classify(tile).label for tile in tiles]
    figure, (frames, space, found) = panels(
        "16 new clips look alike", "Features of the training clips", "Labels of the new clips"
    )
    mosaic = np.block([[tiles[4 * row + k][0] for k in range(4)] for row in range(4)])
    colours = BLUE, ORANGE, GREEN
    for ax in frames, found:
        ax.imshow(mosaic, cmap="gray", extent=(0, 4, 4, 0))
        ax.hlines([1, 2, 3], 0, 4, "white")
        ax.vlines([1, 2, 3], 0, 4, "white")
    codes = np.reshape([kinds.index(answer) for answer in answers], (4, 4))
    found.imshow(codes, ListedColormap(colours), alpha=0.85, extent=(0, 4, 4, 0))
    for n, answer in enumerate(answers):
        found.text(n % 4 + 0.5, n // 4 + 0.5, answer, color="white", ha="center", va="center")
    curl, unsteadiness = (model.values[:, model.names.index(n)] for n in ("curl", "unsteadiness"))
    for code, kind in enumerate(kinds):
        own = model.labels == code
        space.scatter(curl[own], unsteadiness[own], color=colours[code], label=kind)
    space.set_axis_on()
    space.set(xlabel="curl, per frame", ylabel="unsteadiness", box_aspect=1)
    space.legend()
    return figure


@picture
def radar_regions():
    scene = ks.simulate.sar_scene((256, 256), regions=16, contrast=(2, 6), seed=1)
    result = ks.sar.segment(scene.image, "intensity")
    figure, axes = panels("Radar image, three looks", "Regions found", "Truth")
    low, high = np.percentile(10 * np.log10(scene.image), [3, 99])
    for ax, image in zip(axes, (scene.image, result.cartoon, scene.backscatter), strict=True):
        shown = ax.imshow(10 * np.log10(image), "gray", vmin=low, vmax=high)
    figure.colorbar(shown, shrink=0.7, label="dB")
    return figure


def _phantom(size=96):
    """A ball with a bright shell, which holds smaller balls."""
    rng = np.random.default_rng(3)
    places = np.moveaxis(np.mgrid[(slice(-1, 1, size * 1j),) * 3], 0, -1)
    radius = np.linalg.norm(places / (0.9, 0.92, 0.75), axis=-1)
    volume = 200.0 * (radius < 1) - 110 * (radius < 0.9)
    for centre in rng.uniform(-0.45, 0.45, (9, 3)) * (0.3, 1.2, 0.9):
        is_inside = np.linalg.norm(places - centre, axis=-1) < rng.uniform(0.08, 0.2)
        volume[is_inside] = rng.choice([30, 150, 180])
    return np.float32(ndimage.gaussian_filter(volume, 0.8) + rng.normal(0, 2, volume.shape))


@picture
def tucker_ranks():
    volume = _phantom()
    results = [ks.tensor.decompose(volume, rank) for rank in (32, 16, 8)]
    titles = (f"Core of {r.ranks[0]}³\n{r.compression:.0f} times smaller" for r in results)
    figure, axes = panels("One slice of\na volume of 96³", *titles, height=2.3)
    for ax, image in zip(axes, [volume, *(r.reconstruct() for r in results)], strict=True):
        ax.imshow(image[48], "gray", vmin=0, vmax=210)
    return figure


def _organ(kind, rng, size=32):
    """A solid, hollow or two-lobed body of a random size and tilt."""
    places = np.moveaxis(np.mgrid[(slice(-1, 1, size * 1j),) * 3], 0, -1)
    tilt = Rotation.from_rotvec([rng.normal(0, 0.35), 0, 0]).as_matrix()
    places = places @ tilt / (np.array([0.6, 0.55, 0.8]) * rng.uniform(0.85, 1.1, 3))
    if kind == "lobed":
        places[..., 2] = 2 * abs(places[..., 2]) - 1
    radius = np.linalg.norm(places, axis=-1)
    body = (radius < 1) & (radius > (0.55 if kind == "hollow" else -1))
    return np.float32(ndimage.gaussian_filter(1.0 * body, 0.6) + rng.normal(0, 0.08, body.shape))


@picture
def volume_search():
    rng, kinds = np.random.default_rng(0), ["solid", "hollow", "lobed"]
    volumes = np.stack([_organ(kind, rng) for kind in kinds * 20])
    queries = np.stack([_organ(kind, rng) for kind in kinds[1:]])
    found = ks.tensor.build_index(volumes, 8).search(queries, k=len(volumes))
    figure = Figure(figsize=(7.4, 3.3), layout="constrained")
    for row, query, places, distances in zip(
        figure.subplots(2, 5), queries, found.indices, found.distances, strict=True
    ):
        ranks = {"Nearest": 0, "Second": 1, "Third": 2, "Farthest": -1}
        shown = {f"{name}: {distances[k]:.0f}": volumes[places[k]] for name, k in ranks.items()}
        for ax, (title, volume) in zip(row, ({"Query": query} | shown).items(), strict=True):
            ax.imshow(volume[16], "gray", vmin=0, vmax=1.2)
            ax.set_title(title, fontsize=10)
            ax.set_axis_off()
    return figure
