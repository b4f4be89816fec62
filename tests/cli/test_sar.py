import csv
import json

import numpy as np
import pytest
import rasterio
from rasterio import features, warp
from rasterio.control import GroundControlPoint

import kinestack as ks
from kinestack.cli import main
from kinestack.io.geo.georeferencing import open_dataset
from tests.sar import scenes
from tests.sar.scores import adapted_rand

PLACE = {"crs": "EPSG:32754", "transform": rasterio.Affine(30, 0, 700_000, 0, -30, 9_400_000)}
SCENE = ks.simulate.sar_scene((90, 110), regions=6, contrast=(2, 6), dates=2, seed=1)


def write(path, image, **options):
    bands = image.reshape(-1, *image.shape[-2:])
    size = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    options = {"driver": "GTiff", "dtype": image.dtype.name, **size, **options}
    with open_dataset(path, "w", **options) as file:
        file.write(bands)
    return path


def read(path):
    with open_dataset(path) as file:
        return file.read().squeeze(), file.profile | {"gcps": file.gcps}


@pytest.fixture
def sar(capsys, tmp_path):
    """Runs a verb, and gives its summary, or its one line of complaint."""

    def run(verb, *arguments, out="out", status=0):
        options = "-o", str(tmp_path / out), "--json", "--device", "cpu"
        assert main(["sar", verb, *map(str, arguments), *options]) == status
        printed = capsys.readouterr()
        if status:
            assert printed.err.count("\n") == 1 and not (tmp_path / out).exists()
        return printed.err if status else json.loads(printed.out)

    return run


def polygons(folder):
    return json.loads((folder / "regions.geojson").read_text())["features"]


def burnt(found, shape, crs, transform):
    shapes = [
        (warp.transform_geom("EPSG:4326", crs, f["geometry"]), f["properties"]["label"])
        for f in found
    ]
    return features.rasterize(shapes, shape, fill=-1, transform=transform, dtype="int32")


def test_dates_keep_their_place_and_their_gaps(sar, tmp_path):
    image = SCENE.image.copy()
    image[0, 30:40, 12:60], image[1, :, :15] = -9999, 0
    files = [write(tmp_path / f"={k}.tif", a, nodata=-9999, **PLACE) for k, a in enumerate(image)]
    summary = sar("segment", *files, "--scale", "intensity", "--roi", "5:90,10:110")
    out = tmp_path / "out"
    result, (labels, profile) = ks.load(out / "result.h5"), read(out / "labels.tif")
    moved = rasterio.Affine(30, 0, 700_300, 0, -30, 9_399_850)
    assert (profile["crs"], profile["transform"], profile["nodata"]) == (PLACE["crs"], moved, -1)
    assert np.array_equal(labels, result.labels) and summary["regions"] == result.count
    assert np.array_equal(labels < 0, (image <= 0).all(axis=0)[5:, 10:])
    assert np.array_equal(np.isnan(result.cartoon), (image <= 0)[:, 5:, 10:])
    assert adapted_rand(SCENE.labels[5:, 10:][labels >= 0], labels[labels >= 0]) > 0.97
    for name in ("cartoon", "ratio"):
        assert np.array_equal(read(out / f"{name}.tif")[0], getattr(result, name), equal_nan=True)

    found = polygons(out)
    assert np.array_equal(burnt(found, labels.shape, PLACE["crs"], moved), labels)
    for feature in found:
        x, y = np.array(feature["geometry"]["coordinates"][0]).T
        assert x[:-1] @ (y[1:] - y[0]) > x[1:] @ (y[:-1] - y[0]) and 142 < x[0] < 143
    with (out / "regions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["mean =1"]) for row in rows] == result.regions["mean"][:, 1].tolist()


def test_the_verbs_follow_one_another(sar, tmp_path):
    image = write(tmp_path / "db.tif", 10 * np.log10(SCENE.image[0]), **PLACE), "--scale", "db"
    raw = sar("segment", *image, "--no-merge", "--no-polygons", out="raw")
    merged = sar("merge", *image, "--labels", tmp_path / "raw", out="merged")
    naive = sar("merge", *image, "--labels", tmp_path / "raw/labels.tif", "--fixed", out="naive")
    assert raw["regions"] > naive["regions"] > merged["regions"]
    assert not (tmp_path / "raw/regions.geojson").exists()
    sar(
        "colseg",
        *image,
        "--labels",
        tmp_path / "merged/result.h5",
        "--by",
        "contrast",
        "--roi",
        "9:,:",
    )
    coloured, profile = read(tmp_path / "out/coloured.tif")
    assert np.median(coloured) == pytest.approx(3**-0.5, rel=0.15) and profile["height"] == 81

    np.save(tmp_path / "k.npy", scenes.clutter(scenes.disc(), (50, 1), 4))
    summary = sar("texseg", tmp_path / "k.npy", "--scale", "intensity", "--measure", "log", out="k")
    assert summary["regions"] == 2 and "columns and rows" in summary["notes"][0]
    assert read(tmp_path / "k/texture.tif")[0][64, 60] == pytest.approx(1.25, rel=0.15)


def test_classes_are_written_as_a_map_in_place(sar, tmp_path):
    lake = scenes.disc(96) == 1
    image = np.random.default_rng(0).gamma(4, np.where(lake, 0.002, 0.03)).astype("f4")
    image[:5] = np.nan
    scene = write(tmp_path / "a.tif", 10 * np.log10(image), **PLACE), "--scale", "db"
    summary = sar("classify", *scene)
    classes, profile = read(tmp_path / "out/classes.tif")
    assert (profile["transform"], profile["nodata"]) == (PLACE["transform"], -1)
    assert (classes[:5] == -1).all() and (classes[5:] != lake[5:]).mean() > 0.995
    assert summary["share_0"] == pytest.approx(lake[5:].mean(), abs=0.005)
    assert {f["properties"]["class"] for f in polygons(tmp_path / "out")} == {0, 1}
    again = sar(
        "classify", *scene, "--labels", tmp_path / "out", "--thresholds", "-40,-15", out="t"
    )
    assert [row["pixels"] for row in again["classes"]] == [0, *np.bincount(classes[5:].ravel())]


def test_control_points_are_kept_and_place_the_polygons(sar, tmp_path):
    corners = [(row, column) for row in (0, 90) for column in (0, 110)]
    points = [GroundControlPoint(r, c, 10 + c / 1e3, 50 + r / 1e3) for r, c in corners]
    pixels = (np.sqrt(SCENE.image[0]) * 300j).round().astype(np.complex64)
    options = {"gcps": points, "crs": "EPSG:4326", "dtype": "complex_int16", "nodata": 0}
    sar("segment", write(tmp_path / "slc.tiff", pixels, **options), "--looks", 3, "--roi", "10:,:")
    labels, profile = read(tmp_path / "out/labels.tif")
    assert labels.min() == 0 and [p.row for p in profile["gcps"][0]] == [-10, -10, 80, 80]
    place = rasterio.Affine(1e-3, 0, 10, 0, 1e-3, 50.01)
    assert np.array_equal(
        burnt(polygons(tmp_path / "out"), labels.shape, "EPSG:4326", place), labels
    )


def test_matrices_and_vectors_are_read(sar, tmp_path):
    drawn = scenes.vectors(scenes.disc(64), 0.8, 3).astype(np.complex64)
    np.savez_compressed(tmp_path / "c3.npz", c3=scenes.matrices(drawn))
    assert sar("segment", tmp_path / "c3.npz")["regions"] == 2
    assert max(abs(f["properties"]["C13 imaginary"]) for f in polygons(tmp_path / "out")) > 0.7
    bands = write(tmp_path / "s.tif", np.moveaxis(drawn[0], 2, 0).copy())
    assert sar("segment", bands, "--scale", "scattering", out="s")["regions"] == 2


def test_a_small_budget_gives_each_region_one_polygon(sar, tmp_path, monkeypatch):
    monkeypatch.setattr("kinestack.sar.run._OUTLINE_BYTES", 20_000)
    image = ks.simulate.sar_scene((300, 1100), regions=30).image
    sar(
        "segment",
        write(tmp_path / "a.tif", image, **PLACE),
        "--scale",
        "intensity",
        "--memory",
        "8MB",
    )
    labels, found = read(tmp_path / "out/labels.tif")[0], polygons(tmp_path / "out")
    assert len(found) == labels.max() + 1 and (tmp_path / "out/detail.png").exists()
    assert np.array_equal(burnt(found, labels.shape, *PLACE.values()), labels)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (
            {"transform": rasterio.Affine(30, 0, 700_015, 0, -30, 9_400_000)},
            "position, by up to 0.5",
        ),
        ({"crs": "EPSG:32755"}, "coordinate system"),
        ({"width": 100}, "size"),
    ],
)
def test_other_grids_are_refused(sar, tmp_path, other, cause):
    first = write(tmp_path / "a.tif", SCENE.image[0], **PLACE), "--scale", "intensity"
    second = write(
        tmp_path / "b.tif", np.ones((90, other.get("width", 110)), "f4"), **PLACE | other
    )
    assert f"differ in {cause}" in sar("segment", second, *first, status=2)
    assert sar("colseg", *first, "--labels", second, status=2)


def test_bad_files_are_refused(sar, tmp_path):
    good = write(tmp_path / "a.tif", SCENE.image[0], **PLACE)
    (tmp_path / "cut.tif").write_bytes(good.read_bytes()[:9000])
    (tmp_path / "text.tif").write_text("not a picture")
    np.save(tmp_path / "objects.npy", np.array([[{}, {}]] * 2), allow_pickle=True)
    assert "name their scale" in sar("segment", good, status=2)
    for arguments, message in (
        ([tmp_path / "cut.tif"], "cannot be read"),
        ([tmp_path / "text.tif"], "cannot be read"),
        ([tmp_path / "objects.npy"], "pickled"),
        ([tmp_path / "none.tif"], "does not exist"),
        ([good, good], "given twice"),
        ([good, "--roi", "::2,::2"], "has a step"),
        ([good, "--fps", "3"], "does not apply"),
    ):
        assert message in sar("segment", *arguments, "--scale", "intensity", status=2)


def test_a_vrt_may_name_only_local_pixels(sar, tmp_path):
    SCENE.image[0].tofile(tmp_path / "a.mli")
    text = (
        '<VRTDataset rasterXSize="110" rasterYSize="90"><VRTRasterBand band="1" dataType="Float32" '
        'subClass="VRTRawRasterBand"><SourceFilename relativeToVRT="1">{}</SourceFilename>'
        "</VRTRasterBand></VRTDataset>"
    )
    (tmp_path / "a.mli.vrt").write_text(text.format("a.mli"))
    assert sar("segment", tmp_path / "a.mli", "--scale", "intensity")["shape"] == [90, 110]
    (tmp_path / "b.vrt").write_text(text.format("/vsimem/elsewhere"))
    assert "no local TIFF or raw file" in sar("segment", tmp_path / "b.vrt", out="b", status=2)


def test_a_batch_takes_each_scene_by_itself(tmp_path, capsys):
    files = [str(write(tmp_path / f"{k}.tif", a, **PLACE)) for k, a in enumerate(SCENE.image)]
    options = "--scale", "intensity", "--workers", "1", "--json", "-o", str(tmp_path / "out")
    assert main(["batch", "sar-segment", *files, *options]) == 0
    entries = json.loads(capsys.readouterr().out)["recordings"]
    assert [(e["status"], e["values"]["layers"]) for e in entries] == [("done", 1)] * 2
