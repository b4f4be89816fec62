"""Radar scenes in the files that products come in, and the place on the map that each gives."""

import h5py
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from rasterio.transform import GCPTransformer
from scipy.io import netcdf_file, savemat

import kinestack as ks
from kinestack.io.geo.georeferencing import open_dataset
from kinestack.io.geo.rasters import open_rasters
from kinestack.io.options import Options
from tests.cli.test_sar import PLACE, write
from tests.sar import scenes

DATES = np.random.default_rng(0).gamma(3, 1, (4, 20, 30)).astype(np.float32)
MATRICES = scenes.matrices(scenes.vectors(np.ones((20, 30)), 0.8, 3)).astype(np.complex64)
X, Y = 700_015 + 30.0 * np.arange(30), 9_399_985 - 30.0 * np.arange(20)


def read(*paths, **options):
    with open_rasters(paths, Options(**options)) as rasters:
        return rasters[(slice(None),) * 2], rasters.grid


def is_in_place(grid):
    return grid.crs == PLACE["crs"] and grid.transform.almost_equals(PLACE["transform"])


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "minisblack"},
        {"photometric": "minisblack", "metadata": None, "compression": "zlib"},
        {"photometric": "rgb", "planarconfig": "separate"},
        {"imagej": True},
        {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}},
        {"ome": True, "metadata": {"axes": "TYX"}},
    ],
)
def test_every_page_of_a_tiff_is_a_date(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", DATES, **options)
    assert np.array_equal(read(tmp_path / "a.tif")[0], DATES)
    assert np.array_equal(read(tmp_path / "a.tif", frames=slice(2, 4))[0], DATES[2:])


def test_pages_share_the_first_ones_map_and_overviews_are_no_dates(tmp_path):
    path = write(tmp_path / "a.tif", DATES[0], nodata=DATES[1, 3, 4], **PLACE)
    with open_dataset(path, "r+") as file:
        file.build_overviews([2])
    assert np.array_equal(read(path)[0], DATES[0])
    tifffile.imwrite(path, DATES[1], append=True, metadata=None)
    values, grid = read(path)
    assert np.array_equal(values, DATES[:2]) and values.mask[1, 3, 4] and is_in_place(grid)
    tifffile.imwrite(path, DATES[2, :9], append=True, metadata=None)
    with pytest.raises(ks.InputError, match=r"page 3\) are on different grids"):
        read(path)


@pytest.mark.parametrize("name", ["a", "a.bin", "a.dat", "a.bsq", "a.1.slc"])
@pytest.mark.parametrize("header", ["replace", "add"])
def test_envi_is_known_by_its_header(tmp_path, name, header):
    path = write(tmp_path / name, DATES, driver="ENVI", suffix=header, interleave="bil", **PLACE)
    for given in (path, tmp_path, *tmp_path.glob("*.hdr")):
        values, grid = read(given)
        assert np.array_equal(values, DATES) and is_in_place(grid)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ks.InputError, match="shorter than its header"):
        read(path)


def polsarpro(folder, matrices, letter="C", headers=False):
    folder.mkdir()
    (folder / "config.txt").write_bytes(b"Nrow\r\n20\r\n---------\r\nNcol\r\n30\r\n---------\r\n")
    for i, j in zip(*np.triu_indices(matrices.shape[-1]), strict=True):
        element = matrices[..., i, j]
        parts = {"": element.real} if i == j else {"_real": element.real, "_imag": element.imag}
        for part, values in parts.items():
            path = folder / f"{letter}{i + 1}{j + 1}{part}.bin"
            if headers:
                write(
                    path, values.copy(), driver="ENVI", suffix="add", **PLACE if i + j == 0 else {}
                )
            else:
                values.tofile(path)
    return folder


@pytest.mark.parametrize(("letter", "size"), [("C", 2), ("C", 3), ("T", 3)])
@pytest.mark.parametrize("headers", [False, True])
def test_polsarpro_folders_are_matrices(tmp_path, letter, size, headers):
    matrices = MATRICES[..., :size, :size]
    folder = polsarpro(tmp_path / f"{letter}{size}", matrices, letter, headers)
    values, grid = read(folder, roi=(slice(2, 20), slice(0, 30)))
    np.testing.assert_allclose(values, matrices[2:], atol=1e-6)
    assert grid.is_placed == headers and (not headers or grid.transform.f == 9_399_940)
    result = ks.sar.segment(tmp_path, device="cpu")
    assert result.parameters["matrix"] == letter
    np.testing.assert_allclose(result.regions["covariance"], [matrices.mean((0, 1))], atol=1e-4)


def test_polsarpro_folders_are_dates_and_must_be_whole(tmp_path):
    first, second = (polsarpro(tmp_path / name, MATRICES) for name in ("may", "june"))
    assert read(first, second)[0].shape == (2, *MATRICES.shape)
    (first / "C23_imag.bin").unlink()
    (second / "C22.bin").write_bytes(bytes(100))
    for folder, message in ((first, "has no C23_imag.bin"), (second, "does not hold the 20×30")):
        with pytest.raises(ks.InputError, match=message):
            read(folder)


@pytest.mark.parametrize("kind", ["NC", "NC4C"])
@pytest.mark.parametrize("bottom_up", ["YES", "NO"])
def test_netcdf_from_gdal_keeps_its_place(tmp_path, kind, bottom_up):
    source = write(tmp_path / "a.tif", DATES[0], nodata=DATES[0, 1, 2], **PLACE)
    options = {"format": kind, "write_bottomup": bottom_up, "write_lonlat": "YES"}
    rasterio.shutil.copy(source, tmp_path / "a.nc", driver="netCDF", **options)
    values, grid = read(tmp_path / "a.nc")
    row, column = rasterio.transform.rowcol(grid.transform, X[7], Y[3])
    assert grid.crs == PLACE["crs"] and values[row, column] == DATES[0, 3, 7]
    assert np.isnan(values).sum() == 1


def classic(path, dimensions, image, coordinates, **attributes):
    with netcdf_file(path, "w") as file:
        for name, size in zip(dimensions, image.shape, strict=True):
            file.createDimension(name, size)
        for name, (axes, values, own) in {
            "vv": (dimensions, image, attributes),
            **coordinates,
        }.items():
            variable = file.createVariable(name, values.dtype, axes)
            variable.data[...] = values
            for key, value in own.items():
                setattr(variable, key, value)
    return path


def test_netcdf_dates_with_only_the_parameters_of_their_projection(tmp_path):
    mapping = {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": 141.0}
    mapping |= {"scale_factor_at_central_meridian": np.float64(0.9996), "false_easting": 5e5}
    mapping |= {"false_northing": 1e7, "latitude_of_projection_origin": 0.0}
    coordinates = {
        "x": (("x",), X, {"standard_name": "projection_x_coordinate", "units": "m"}),
        "y": (("y",), Y, {"standard_name": "projection_y_coordinate", "units": "m"}),
        "utm": ((), np.array(0, "i4"), mapping),
    }
    path = classic(tmp_path / "a.nc", ("time", "y", "x"), DATES, coordinates, grid_mapping="utm")
    values, grid = read(path)
    assert np.array_equal(values, DATES) and grid.transform.almost_equals(PLACE["transform"])
    found = rasterio.warp.transform(grid.crs, PLACE["crs"], X[:1], Y[:1])
    assert np.ravel(found) == pytest.approx([X[0], Y[0]], abs=1)


@pytest.mark.parametrize("layout", ["plain", "turned", "uneven", "swath"])
def test_longitudes_and_latitudes_place_each_pixel(tmp_path, layout):
    lon, lat, dimensions = 10 + np.arange(20) / 100, 50 - np.arange(20) / 50, ("lat", "lon")
    lon += (layout == "uneven") * np.arange(20) ** 2 / 1e4
    coordinates = {"lon": (("lon",), lon, {}), "lat": (("lat",), lat, {})}
    if layout == "swath":
        dimensions = "line", "pixel"
        both = zip(("lon", "lat"), np.meshgrid(lon, lat), strict=True)
        coordinates = {name: (dimensions, values, {}) for name, values in both}
    dimensions = dimensions[:: -1 if layout == "turned" else 1]
    grid = read(classic(tmp_path / "a.nc", dimensions, DATES[0, :, :20], coordinates))[1]
    place = GCPTransformer(grid.control_points()) if grid.points else None
    pixel = (7, 3) if layout == "turned" else (3, 7)
    found = place.xy(*pixel) if place else rasterio.transform.xy(grid.transform, *pixel)
    assert grid.crs == "EPSG:4326" and found == pytest.approx((lon[7], lat[3]), abs=1e-4)


def test_a_geocoded_nisar_product_gives_its_powers_in_place(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("science/LSAR/GCOV/grids/frequencyA")
        group.update(HHHH=DATES[0], HVHV=DATES[1], HHHV=DATES[2] * 1j, numberOfLooks=DATES[3])
        group.update(xCoordinates=X, yCoordinates=Y, xCoordinateSpacing=30.0, projection=32754)
        file["science/LSAR/GCOV/grids/frequencyB/HHHH"] = DATES[0, :10]
    for dataset, expected in ((None, DATES[:2]), ("HHHH", DATES[0]), ("HVHV,HHHH", DATES[1::-1])):
        values, grid = read(tmp_path / "a.h5", dataset=dataset)
        assert np.array_equal(values, expected) and is_in_place(grid)
    with pytest.raises(ks.InputError, match=r"no image 'VVVV'.*HHHH"):
        read(tmp_path / "a.h5", dataset="VVVV")


def test_a_nisar_swath_of_half_floats_gets_control_points(tmp_path):
    pixels = np.rec.fromarrays(DATES[:2].astype("f2"), names="r,i")
    times, ranges = np.linspace(-1, 3, 5), np.linspace(790, 900, 4)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        swaths = file.create_group("science/LSAR/RSLC/swaths")
        swaths["zeroDopplerTime"], swaths["frequencyA/HH"] = np.arange(20) / 10, pixels
        swaths["frequencyA/slantRange"] = 800 + 3.0 * np.arange(30)
        cube = file.create_group("science/LSAR/RSLC/metadata/geolocationGrid")
        z, t, r = np.meshgrid([-500.0, 0, 500], times, ranges, indexing="ij")
        cube.update(coordinateX=r / 100 + z, coordinateY=40 + t, heightAboveEllipsoid=z[:, 0, 0])
        cube.update(zeroDopplerTime=times, slantRange=ranges, epsg=4326)
    values, grid = read(tmp_path / "a.h5")
    assert np.array_equal(values, pixels.r + np.complex64(1j) * pixels.i)
    assert GCPTransformer(grid.control_points()).xy(5, 10) == pytest.approx((8.3, 40.5))


@pytest.mark.parametrize("suffix", [".h5", ".mat"])
@pytest.mark.parametrize("image", [DATES[0], DATES[0] + 1j * DATES[1], MATRICES[..., 0], MATRICES])
def test_one_image_needs_no_name(tmp_path, suffix, image):
    def save(**arrays):
        if suffix == ".mat":
            return savemat(tmp_path / "a.mat", arrays, do_compression=image.ndim > 2)
        with h5py.File(tmp_path / "a.h5", "w") as file:
            return file.update(arrays)

    save(vv=image, looks=3.0, angles=np.arange(30))
    assert np.array_equal(read(tmp_path / f"a{suffix}", roi=np.s_[1:9, 2:12])[0], image[1:9, 2:12])
    save(vv=image, vh=2 * image)
    assert np.array_equal(read(tmp_path / f"a{suffix}", dataset="vh,vv")[0], [2 * image, image])
    with pytest.raises(ks.InputError, match="several"):
        read(tmp_path / f"a{suffix}")


def test_real_products(data):
    matrices, grid = read(data / "sar/polsarpro_c3")
    stored = np.fromfile(data / "sar/polsarpro_c3/C13_imag.bin", "<f4").reshape(201, 101)
    assert np.array_equal(matrices[..., 2, 0].imag, -stored)
    assert (grid.transform.c, grid.transform.f) == pytest.approx((-98.1456, 49.7552))
    assert ks.sar.segment(data / "sar/nisar/SanAnd_129.h5").labels.shape == (150, 200)
