import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from kinestack import InputError, io


def numbered(folder, names):
    """Save flat images whose value is their place in `names`."""
    for value, name in enumerate(names):
        (folder / name).parent.mkdir(exist_ok=True)
        Image.new("L", (5, 4), value).save(folder / name)


@pytest.mark.parametrize(
    ("names", "note"),
    [
        (["img9.png", "IMG10.PNG", "img11.png"], None),
        (["été 2024 (9).BMP", "été 2024 (10).bmp"], None),
        (["f0.tif", "f10.tiff", "f20.TIF"], None),
        (["31-12-23_1.png", "01-01-24_2.png", "01-01-24_3.png"], None),
        (["img1.png", "img2.png", "img10.png"], "gap: img2.png to img10.png"),
        (["10h58m59.png", "10h59m00.png", "11h01m07.png"], "left to right"),
    ],
)
def test_order(tmp_path, names, note):
    numbered(tmp_path, names)
    for clutter in ("Thumbs.db", "._" + names[0], ".DS_Store", "notes 1.txt"):
        (tmp_path / clutter).write_text("not an image")
    stack = io.open(tmp_path)
    assert stack[:, 0, 0].tolist() == list(range(len(names)))
    assert note in stack.notes[0] if note else stack.notes == ()


def test_an_unnumbered_image_is_left_out(tmp_path):
    numbered(tmp_path, ["1.png", "2.png", "mask.png"])
    stack = io.open(tmp_path)
    assert len(stack) == 2 and "mask.png" in stack.notes[0]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no BMP"),
        (["1.png"], "single 2-D image"),
        (["a.png", "b.png"], "no numbers"),
        (["a1.png", "a2.png", "b1.png"], r"a\*\.png \(2\), b\*\.png \(1\)"),
        (["1.png", "2.png", "1.jpg", "2.jpg"], "several sequences"),
        (["1.png", "01.png", "2.png"], "same number"),
        (["c1_t1.png", "c1_t2.png", "c2_t1.png", "c2_t2.png"], "several cameras"),
        (["t0.25.png", "t0.5.png", "t0.75.png"], "decimals"),
    ],
)
def test_ambiguous_folders(tmp_path, names, cause):
    numbered(tmp_path, names)
    with pytest.raises(InputError, match=cause):
        io.open(tmp_path)


def test_globs(tmp_path, monkeypatch):
    numbered(tmp_path / "run [1]", ["a9.png", "a10.png", "b1.png"])
    numbered(tmp_path, ["t9/x.png", "t10/x.png"])
    monkeypatch.chdir(tmp_path)
    stacks = [io.open(glob) for glob in ("run [1]/a*.png", "run [1]/*", "t*/x.png")]
    with pytest.raises(InputError, match="matches no"):
        io.open("*.bmp")
    monkeypatch.undo()
    assert [stack[:, 0, 0].tolist() for stack in stacks] == [[0, 1], [0, 1, 2], [0, 1]]
    assert "several patterns" in stacks[1].notes[0]


@pytest.mark.parametrize("fault", ["size", "type", "cut", "empty"])
def test_a_bad_frame_is_named(tmp_path, noise, fault):
    frame = noise()[0]
    for index in range(3):
        Image.fromarray(frame).save(tmp_path / f"f{index}.png")
    bad = tmp_path / "f2.png"
    if fault in ("cut", "empty"):
        bad.write_bytes(bad.read_bytes()[: 90 if fault == "cut" else 0])
    else:
        Image.fromarray(frame[1:] if fault == "size" else frame.astype("u2")).save(bad)
    with pytest.raises(InputError, match=r"f2\.png"):
        io.open(tmp_path)[:]
    assert_array_equal(io.open(tmp_path, frames=slice(2))[1], frame)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
def test_palettes_are_applied(tmp_path, noise, suffix):
    for index, frame in enumerate(noise()):
        image = Image.fromarray(frame)
        image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
        image.save(tmp_path / f"{index}.{suffix}")
    assert_array_equal(io.open(tmp_path)[:], 255 - noise())


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_png_keeps_its_bits(tmp_path, noise, luma, dtype, samples):
    values = noise((2, 6, 7, samples), dtype)
    for index, frame in enumerate(values):
        (tmp_path / f"{index}.png").write_bytes(imagecodecs.png_encode(frame))
    stack = io.open(tmp_path)
    assert stack.dtype == dtype
    assert_allclose(stack[:], luma(values) if samples > 2 else values[..., 0], atol=0.51, rtol=0)
    if samples > 2:
        assert_array_equal(io.open(tmp_path, channel="red")[:], values[..., 0])


def test_jpeg_large_enough_for_threads(tmp_path):
    for index in range(4):
        Image.new("RGB", (256, 256), (40 * index,) * 3).save(tmp_path / f"{index}.jpg")
    assert_allclose(io.open(tmp_path)[:].mean((1, 2)), [0, 40, 80, 120], atol=1)


def test_a_folder_of_stacks_is_refused(tmp_path, noise):
    for index in range(2):
        tifffile.imwrite(tmp_path / f"{index}.tif", noise())
    with pytest.raises(InputError, match="several images"):
        io.open(tmp_path)


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_read_image(tmp_path, noise, mode, suffix):
    mask = noise()[0] > 127
    Image.fromarray(mask).convert(mode).save(tmp_path / f"mask.{suffix}")
    assert_array_equal(io.read_image(tmp_path / f"mask.{suffix}") != 0, mask)


def test_read_image_from_npy(tmp_path, noise):
    path = tmp_path / "mask.npy"
    np.save(path, noise()[0])
    assert_array_equal(io.read_image(path), noise()[0])
    for wrong in (noise(), np.zeros((2, 2), object)):
        np.save(path, wrong)
        with pytest.raises(InputError):
            io.read_image(path)


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("Img{:04}.png", range(-11, 3)),
        ("f-{}.png", range(-11, 3)),
        ("f{:+}.png", range(-2, 3)),
        ("f_{}.png", range(-12, -3)),
        ("{}.png", range(-12, -3)),
        ("f-{}.png", range(3, 12)),
        ("f{}.png", [-7, -6, -3, -2, -1, 0, 2]),
        ("f{:06}.png", [10, 20, 30, 60, 70]),
        ("f{0}_at_{0}{0}7.png", [1, 2, 3, 5, 6, 7]),
    ],
)
def test_numbers_give_the_order_and_the_times(tmp_path, pattern, numbers):
    numbered(tmp_path, [pattern.format(number) for number in numbers])
    stack = io.open(tmp_path, fps=1)
    assert stack[:, 0, 0].tolist() == list(range(len(numbers)))
    assert_allclose(stack.times, np.subtract(numbers, numbers[0]) / min(np.diff(numbers)))


@pytest.mark.parametrize(
    "stamps",
    [
        ["115958", "115959", "120000", "120001"],
        ["20240117", "20240129", "20240210"],
        ["0940", "0950", "1000", "1010"],
        ["201911", "201912", "202001", "202002"],
        ["2019364", "2019365", "2020001", "2020002"],
        ["9998", "9999", "0001", "0002"],
    ],
)
def test_a_clock_in_the_names_has_no_gaps(tmp_path, stamps):
    numbered(tmp_path, [f"f_{stamp}.png" for stamp in stamps])
    stack = io.open(tmp_path, fps=1)
    assert stack.notes == () and stack.times.tolist() == list(range(len(stamps)))
    assert stack[:, 0, 0].tolist() == list(range(len(stamps)))


@pytest.mark.parametrize(
    "pattern",
    ["f_{0}_ch{1}.png", "cam{1}_{0:03}.png", "{0}_{1}.png", "f{0}_5{1}0nm.png", "z{1}t{0}.png"],
)
def test_channels_under_one_counter(tmp_path, pattern):
    numbered(tmp_path, [pattern.format(k, k % 2) for k in range(12)])
    for given in tmp_path, tmp_path / "*.png":
        with pytest.raises(InputError, match="channels or cameras under one counter"):
            io.open(given)
    stack = io.open(tmp_path / pattern.replace(":03", "").format("*", 1))
    assert stack[:, 0, 0].tolist() == list(range(1, 12, 2)) and stack.notes == ()


def test_fractions_of_a_second_are_no_channels(tmp_path):
    numbered(tmp_path, [f"f{k}_10h05m{k // 4:02}s{k % 4 * 250:03}.png" for k in range(12)])
    assert io.open(tmp_path)[:, 0, 0].tolist() == list(range(12))


@pytest.mark.parametrize("code", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_orientation_is_that_of_pillow(tmp_path, noise, code, suffix):
    exif = Image.Exif()
    exif[274] = code
    expected = []
    for index, frame in enumerate(noise((2, 10, 14, 3))):
        Image.fromarray(frame).save(path := tmp_path / f"{index}.{suffix}", exif=exif)
        with Image.open(path) as image:
            expected.append(np.array(ImageOps.exif_transpose(image))[..., 0])
    assert_array_equal(io.open(tmp_path, channel="red")[:], expected)


@pytest.mark.parametrize(
    "header", ["P5\n14 10\n4095\n", "P5 # 3 4\n14\t10\r\n4095\r\n", "P2 14 10 4095 "]
)
def test_pgm_keeps_its_counts(tmp_path, noise, header):
    values = noise(dtype="u2") >> 4
    for index, frame in enumerate(values):
        pixels = (
            " ".join(map(str, frame.flat)).encode()
            if "P2" in header
            else frame.astype(">u2").tobytes()
        )
        (tmp_path / f"{index}.pgm").write_bytes(header.encode() + pixels)
    assert_array_equal(io.open(tmp_path)[:], values, strict=True)
    (tmp_path / "3.pgm").write_bytes(header.encode() + b"1 2 ")
    with pytest.raises(InputError, match=r"3\.pgm"):
        io.open(tmp_path)[:]


def test_ppm(tmp_path, noise):
    for index, frame in enumerate(rgb := noise((2, 10, 14, 3))):
        Image.fromarray(frame).save(tmp_path / f"{index}.ppm")
    assert_array_equal(io.open(tmp_path, channel="blue")[:], rgb[..., 2])


def test_a_measured_value_is_no_channel(tmp_path):
    degrees = np.random.default_rng(0).integers(20, 24, 30)
    numbered(tmp_path, [f"f{k}_temp{value}.png" for k, value in enumerate(degrees)])
    assert io.open(tmp_path)[:, 0, 0].tolist() == list(range(30))
