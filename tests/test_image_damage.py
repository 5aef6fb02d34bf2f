"""A damaged photo is an error, and a sound one with harmless flaws is not."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from supermarket.errors import UserError
from supermarket.formats.images.reading import check_not_cut_or_zeroed, check_whole, read_image

MEDIA = Path(__file__).with_name("media")
JPEGS = {
    "plain": {},
    "optimized": {"optimize": True},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
}
KINDS = {
    **{f"{name}.jpg": ("JPEG", options) for name, options in JPEGS.items()},
    "a.png": ("PNG", {}),
    "lossy.webp": ("WEBP", {}),
    "lossless.webp": ("WEBP", {"lossless": True, "method": 0}),
    "a.avif": ("AVIF", {"speed": 10}),
    **{f"{name}.tif": ("TIFF", {"compression": name}) for name in ("tiff_lzw", "tiff_deflate", "packbits", "jpeg")},
}
DAMAGE = {
    "zeroed tail": lambda data: data[: -len(data) // 4].ljust(len(data), b"\0"),
    "zeroed up to its end": lambda data: data[: -len(data) // 4].ljust(len(data) - 2, b"\0") + data[-2:],
    "zeroed stretch": lambda data: data[: len(data) // 2] + bytes(512) + data[len(data) // 2 + 512 :],
    "missing stretch": lambda data: data[: len(data) // 3] + data[len(data) // 2 :],
    "cut": lambda data: data[: len(data) * 95 // 100],
}


def shelf(size_wh=(203, 157)):
    blocks = np.random.default_rng(0).integers(0, 255, (40, 50, 3), np.uint8)
    return Image.fromarray(cv2.resize(blocks, size_wh, interpolation=cv2.INTER_CUBIC))


def saved(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def by_opencv(data, flags=cv2.IMREAD_COLOR):
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def assert_refused(path, data):
    path.write_bytes(data)
    for read in (read_image, lambda path: read_image(path, 4), check_whole):
        with pytest.raises(UserError, match=f"{path.name}: it is truncated, damaged"):
            read(path)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", [*KINDS, "noise.heic"])
def test_damage_is_named(tmp_path, name, damage):
    if name == "a.avif" and not cv2.haveImageWriter(".avif"):
        pytest.skip("Only OpenCV's AVIF decoder notices zeros, and this build has none.")
    data = saved(shelf(), KINDS[name][0], **KINDS[name][1]) if name in KINDS else (MEDIA / name).read_bytes()
    (tmp_path / name).write_bytes(data)
    check_whole(tmp_path / name)
    assert_refused(tmp_path / name, DAMAGE[damage](data))
    if damage != "missing stretch":
        with pytest.raises(UserError, match="truncated, damaged"):
            check_not_cut_or_zeroed(tmp_path / name)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_overwritten_with_other_data_is_damaged(tmp_path, kind, seed):
    data = saved(shelf((400, 300)), **JPEGS[kind])
    other = np.random.default_rng(seed).bytes(4096) if seed else b"\xff" * 4096  # Erased flash memory.
    assert_refused(tmp_path / "a.jpg", data[: len(data) // 2] + other + data[len(data) // 2 + len(other) :])


@pytest.mark.parametrize("colour", ["white", "black"])
@pytest.mark.parametrize("name", KINDS)
def test_the_zeros_of_a_flat_background_are_no_damage(tmp_path, name, colour):
    pack_shot = Image.new("RGB", (800, 640), colour)
    pack_shot.paste(shelf((96, 64)), (320, 160))
    (tmp_path / name).write_bytes(saved(pack_shot, KINDS[name][0], **KINDS[name][1]) + bytes(100))
    check_whole(tmp_path / name)
    assert np.abs(read_image(tmp_path / name)[..., ::-1].astype(int) - pack_shot).mean() < 1.5


def with_zeroed_scan_values(data):
    """As some Samsung phones write a scan's header."""
    return data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00")


FLAWS = {
    "none": lambda data: data,
    "no end marker": lambda data: data[:-2],
    "zeros for the end marker": lambda data: data[:-2] + bytes(300),
    "zeros after the end": lambda data: data + bytes(4096),
    "zeros before the end": lambda data: data[:-2] + bytes(300) + data[-2:],
    "bytes before the end": lambda data: data[:-2] + b"spare bytes" + data[-2:],
    "bytes between segments": lambda data: data.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
    "unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\7"),
    "zeroed scan values": with_zeroed_scan_values,
    "motion photo": lambda data: data + bytes(200) + (MEDIA / "aisle_1.mp4").read_bytes(),
    "second picture": lambda data: data + saved(shelf((32, 32))),
}


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_with_a_harmless_flaw_gives_the_pixels_of_the_clean_one(tmp_path, kind, flaw):
    clean, path = saved(shelf(), **JPEGS[kind]), tmp_path / "a.jpg"
    path.write_bytes(FLAWS[flaw](clean))
    check_whole(path)
    assert np.array_equal(read_image(path), by_opencv(clean))
    assert np.array_equal(read_image(path, 4), by_opencv(clean, cv2.IMREAD_REDUCED_COLOR_4))


@pytest.mark.parametrize("flaw", ["bytes between segments", "unknown JFIF version", "zeroed scan values"])
def test_a_harmless_flaw_hides_no_damage(tmp_path, flaw):
    clean = saved(shelf())
    assert FLAWS[flaw](clean) != clean
    assert_refused(tmp_path / "a.jpg", DAMAGE["missing stretch"](FLAWS[flaw](clean)))


def test_a_progressive_jpeg_cut_between_scans_is_damaged(tmp_path):
    data = saved(shelf(), progressive=True)
    assert_refused(tmp_path / "a.jpg", data[: data.rindex(b"\xff\xc4")])


def test_an_mpo_gives_its_first_picture(tmp_path):
    shelf().save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[shelf((32, 32))])
    assert np.array_equal(read_image(tmp_path / "a.jpg"), by_opencv(saved(shelf())))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    size_wh=st.tuples(st.integers(17, 90), st.integers(17, 90)),
    mode=st.sampled_from(["RGB", "L", "CMYK"]),
    kind=st.sampled_from(list(JPEGS)),
    subsampling=st.integers(0, 2),
    quality=st.integers(5, 100),
    lost=st.integers(12, 200),
)
def test_any_jpeg_may_lack_its_end_marker_but_no_more(
    tmp_path_factory, size_wh, mode, kind, subsampling, quality, lost
):
    subsampling = 0 if mode == "CMYK" else subsampling  # As print files are.
    data = saved(shelf(size_wh).convert(mode), subsampling=subsampling, quality=quality, **JPEGS[kind])
    path = tmp_path_factory.getbasetemp() / "any.jpg"
    for whole in (data, data[:-2]):
        path.write_bytes(whole)
        assert np.array_equal(read_image(path), by_opencv(data))
        assert np.array_equal(read_image(path, 2), by_opencv(data, cv2.IMREAD_REDUCED_COLOR_2))
    assert_refused(path, data[:-lost])
