import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from support import write_photo

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.images.reading import (
    check_whole,
    decode_image,
    encode_image,
    from_pillow,
    images_under,
    read_header,
    read_image,
)

MEDIA = Path(__file__).with_name("media")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_and_header_agree_on_exif_rotation(tmp_path, suffix, orientation):
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[16:32, 16:48] = 255
    path = write_photo(tmp_path / f"a.{suffix}", orientation=orientation, pixels=pixels)
    image, header = read_image(path), read_header(path)

    assert header.upright_wh == image.shape[1::-1] == ((96, 64) if orientation < 5 else (64, 96))
    if suffix != "tif":
        with Image.open(path) as stored:
            assert np.abs(image.astype(int) - np.array(ImageOps.exif_transpose(stored))).max() < 20
        rows, columns = np.nonzero(image[..., 0] > 127)
        expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert np.sort(header.points_upright(np.array([[16, 16], [48, 32]])), axis=0).ravel().tolist() == expected
        assert np.array_equal(header.pixels_upright(pixels[..., 0]) > 127, image[..., 0] > 127)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.95])
@pytest.mark.parametrize("shrink", [1, 8])
def test_truncated_image_is_named(tmp_path, suffix, share, shrink):
    path = write_photo(tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(UserError, match=rf"cut\.{suffix}: it is truncated"):
        read_image(path, shrink)
    with pytest.raises(UserError, match=rf"cut\.{suffix}: it is truncated"):
        check_whole(path)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_an_image_past_the_pixel_limit_is_refused_from_its_header(tmp_path, side):
    path = write_photo(tmp_path / "huge.bmp")
    path.write_bytes(path.read_bytes()[:18] + struct.pack("<ii", side, side) + path.read_bytes()[26:])
    for read in (read_header, read_image):
        with pytest.raises(UserError, match=r"huge\.bmp: it has more than the limit of 250 megapixels"):
            read(path)


@pytest.mark.parametrize(("name", "limit"), [("a.txt", 64), ("a.xml", 64), ("a.json", 256), ("train.json", 2048)])
def test_a_label_file_past_its_limit_is_refused_unread(tmp_path, name, limit):
    write_photo(tmp_path / "a.jpg")
    (tmp_path / "classes.txt").write_text("milk")
    with (tmp_path / name).open("wb") as sparse:
        sparse.write(b'{"categories": ' * (name == "train.json"))
        sparse.truncate((limit + 1) * 2**20)
    with pytest.raises(UserError, match=rf"{name} has {limit + 1} MB; the limit .* is {limit} MB"):
        Dataset(tmp_path).split("all")


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK"])
def test_other_colour_modes_become_bgr(tmp_path, mode):
    path = tmp_path / ("a.jpg" if mode == "CMYK" else "a.png")
    Image.new("RGB", (8, 8), (255, 0, 0)).convert(mode).save(path)
    assert read_image(path)[0, 0].tolist() == pytest.approx((76, 76, 76) if mode == "L" else (0, 0, 255), abs=3)


@pytest.mark.parametrize("exif", [b"Exif\0\0damaged", b"Exif\0\0MM\0*\0\0\0\x08\0\0\0\0\0\0"])
def test_header_and_pixels_agree_where_exif_is_damaged_or_xmp_turns_the_photo(tmp_path, exif):
    Image.new("RGB", (96, 64)).save(tmp_path / "a.jpg", exif=exif, xmp=b'<x tiff:Orientation="6"/>')
    assert read_header(tmp_path / "a.jpg").upright_wh == read_image(tmp_path / "a.jpg").shape[1::-1]


def test_a_jpeg_is_decoded_smaller_only_as_far_as_allowed(tmp_path):
    path = write_photo(tmp_path / "a.jpg", (400, 240))
    assert [read_image(path, shrink).shape[1] for shrink in (0.5, 1.9, 2, 5, 30)] == [400, 400, 200, 100, 50]


def test_folders_pass_over_hidden_files_other_files_and_link_loops(tmp_path):
    for name in ("b.JPG", "货架 1/a.png", "._b.jpg", ".thumbs/c.jpg"):
        write_photo(tmp_path / name)
    (tmp_path / "notes.txt").touch()
    (tmp_path / "货架 1/loop").symlink_to(tmp_path)
    assert list(images_under(tmp_path)) == [tmp_path / "b.JPG", tmp_path / "货架 1/a.png"]


def test_heic_and_avif_are_photos(tmp_path):
    shutil.copy(MEDIA / "shelf_3.HEIC", tmp_path)
    Image.new("RGB", (80, 64), (60, 190, 80)).save(tmp_path / "shelf_4.avif")
    photos = list(images_under(tmp_path))
    assert [read_header(photo).upright_wh for photo in photos] == [(80, 64)] * 2
    for photo in photos:
        assert read_image(photo)[40, 60].tolist() == pytest.approx([80, 190, 60], abs=8)


@pytest.mark.parametrize("suffix", ["heic", "avif"])
@pytest.mark.parametrize("orientation", [3, 5, 6])
def test_heic_and_avif_are_turned_once(tmp_path, suffix, orientation):
    """Like an iPhone's, the HEIC files state their rotation both in the container and in EXIF."""
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[16:32, 16:48] = 255
    path = MEDIA / f"orientation_{orientation}.heic"
    if suffix == "avif":
        path = write_photo(tmp_path / "a.avif", orientation=orientation, pixels=pixels)
    upright = {3: np.rot90(pixels, 2), 5: pixels.transpose(1, 0, 2), 6: np.rot90(pixels, -1)}[orientation]
    assert read_header(path).upright_wh == upright.shape[1::-1]
    assert np.array_equal(read_image(path) > 127, upright > 127)


@pytest.mark.parametrize(
    "name", ["a.png", "a.webp", "a.tif", "a.avif", "palette.png", "grey.png", "deep.png", "keyed.png", "deep_keyed.png"]
)
def test_a_cut_out_is_read_on_white(tmp_path, name):
    rgba, path = np.full((16, 32, 4), (90, 90, 90, 255), np.uint8), tmp_path / name
    rgba[:, 16:] = (30, 30, 30, 0)
    if name == "deep.png":
        cv2.imwrite(str(path), rgba.astype(np.uint16) * 257)
    elif name == "keyed.png":
        Image.fromarray(rgba[..., :3]).save(path, transparency=(30, 30, 30))
    elif name == "deep_keyed.png":
        Image.fromarray(rgba[..., 0].astype(np.uint16) * 257).save(path, transparency=30 * 257)
    else:
        mode = {"palette.png": "P", "grey.png": "LA"}.get(name, "RGBA")
        Image.fromarray(rgba).convert(mode).save(path, lossless=True, exact=True)
    np.testing.assert_allclose(read_image(path)[8, [2, 29]], [[90] * 3, [255] * 3], atol=2)


def test_a_soft_edge_is_blended_and_a_heic_cut_out_is_on_white(tmp_path):
    Image.new("RGBA", (4, 4), (255, 0, 55, 51)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[0, 0].tolist() == [215, 204, 255]
    np.testing.assert_allclose(read_image(MEDIA / "cut_out.heic")[30, [10, 80]], [[0, 200, 0], [255] * 3], atol=3)


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize(
    ("suffix", "mode"),
    [(".jpg", "RGB"), (".jpg", "L"), (".tif", "RGB"), (".webp", "RGBA")]
    + [(".png", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")],
)
def test_bytes_and_pillow_images_give_the_pixels_of_their_file(tmp_path, suffix, mode, orientation):
    values = np.random.default_rng(0).integers(0, 256, (24, 40, 4), np.uint8)
    image = (
        Image.fromarray(values[..., 0] * np.uint16(257)) if mode == "I;16" else Image.fromarray(values).convert(mode)
    )
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(path := tmp_path / f"photo{suffix}", exif=exif)
    expected = read_image(path)
    assert np.array_equal(decode_image(path.read_bytes(), "upload"), expected)
    with Image.open(path) as opened:
        assert np.array_equal(from_pillow(opened), expected)
        assert np.array_equal(from_pillow(opened.copy()), expected)
        assert np.array_equal(from_pillow(ImageOps.exif_transpose(opened)), expected)


@pytest.mark.parametrize("mode", Image.MODES)
def test_a_pillow_image_of_every_mode_is_taken(mode):
    pixels = from_pillow(Image.new(mode, (5, 3)))
    assert (pixels.shape, pixels.dtype) == ((3, 5, 3), np.uint8)


def test_cut_bytes_and_closed_pillow_images_are_named(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    assert np.array_equal(decode_image(encode_image(pixels, ".png"), "upload"), pixels)
    encoded = encode_image(pixels, ".jpg", jpeg_quality=80)
    assert len(encoded) < len(encode_image(pixels, ".jpg"))
    for cut in (b"", encoded[:-500]):
        with pytest.raises(UserError, match="Cannot read upload"):
            decode_image(cut, "upload")
    (tmp_path / "photo.jpg").write_bytes(encoded)
    with Image.open(tmp_path / "photo.jpg") as closed:
        pass
    with pytest.raises(UserError, match=r"photo\.jpg.*closed"):
        from_pillow(closed)
