import os
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest
from support import write_photo, write_text
from torch.utils.data import DataLoader

from supermarket.datasets import DetectionDataset, Mosaic, RandomAffine
from supermarket.errors import UserError
from supermarket.formats.images import reading as images


@pytest.fixture
def source(blocks, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(blocks.parent, tmp_path / "source")


def dataset(path, cache, img_size=96, **more):
    return DetectionDataset(str(path), "train", img_size, cache=cache, **more)


def forbid_decoding(monkeypatch):
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: pytest.fail("a photo was decoded"))


@pytest.mark.parametrize("cache", ["ram", "disk"])
def test_a_cache_gives_the_same_pixels_without_decoding(source, tmp_path, monkeypatch, cache):
    files, plain = set(source.rglob("*")), dataset(source, "none")
    expected, cached = [plain.photos[index] for index in range(24)], dataset(source, cache)
    forbid_decoding(monkeypatch)
    if cache == "disk":
        cached = dataset(source, cache)
    np.testing.assert_equal([cached.photos[index] for index in range(24)], expected)
    assert set(source.rglob("*")) == files
    assert len(list(tmp_path.glob("cache/supermarket/*.pixels"))) == (cache == "disk")


@pytest.mark.parametrize("cache", ["ram", "disk"])
def test_edits_to_photos_labels_and_classes_are_seen(source, tmp_path, cache):
    photo = source / "images/train/0.bmp"
    photo.with_suffix(".png").unlink()
    write_photo(photo, pixels=np.full((64, 96, 3), 10, np.uint8))
    assert dataset(source, cache).photos[0].max() == 10
    # The same size and modification time, as after `cp -p`.
    times = photo.stat()
    write_photo(photo, pixels=np.full((64, 96, 3), 200, np.uint8))
    os.utime(photo, ns=(times.st_atime_ns, times.st_mtime_ns))
    write_text(source / "labels/train/0.txt", "2 0.5 0.5 0.5 0.5")
    write_text(source / "data.yaml", "train: images/train\nval: images/val\nnames: [a, b, c]")
    edited = dataset(source, cache)
    assert edited.photos[0].min() == 200 and edited.record(0).boxes.tolist() == [[24, 16, 72, 48]]
    assert edited.metainfo["classes"] == ("a", "b", "c")
    assert len(list(tmp_path.glob("cache/supermarket/*.pixels"))) <= 1
    assert dataset(source, cache, img_size=48).photos[0].shape == (32, 48, 3)


@pytest.mark.parametrize(("cache", "cause"), [("ram", "GB of RAM"), ("disk", "free"), ("disk", "data.yaml")])
def test_a_cache_that_does_not_fit_falls_back_with_a_message(source, monkeypatch, caplog, cache, cause):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    if cause == "data.yaml":
        monkeypatch.setenv("XDG_CACHE_HOME", str(source / "data.yaml"))
    with caplog.at_level("INFO", "supermarket"):
        photos = dataset(source, cache).photos
    assert "read as needed" in caplog.text and cause in caplog.text
    assert not photos.cached and photos[0].shape == (96, 64, 3)


@pytest.mark.parametrize("cache", ["ram", "disk", "none"])
def test_truncated_photos_are_all_named_before_training(source, tmp_path, cache):
    for name in ("3.png", "7.png"):
        path = source / "images/train" / name
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"Truncated or damaged: .*3\.png, .*7\.png"):
        dataset(source, cache)
    assert not list(tmp_path.glob("cache/supermarket/*pixels*"))


def private_megabytes(samples):
    return psutil.Process().memory_full_info().uss / 2**20


def test_workers_share_the_ram_cache(source):
    photos = dataset(source, "ram", img_size=2400)  # 260 MB
    used = list(DataLoader(photos, num_workers=1, collate_fn=private_megabytes, multiprocessing_context="fork"))
    assert max(used) - used[0] < 80 and max(used) < 200


def test_a_large_jpeg_is_decoded_once_and_small_for_a_mosaic(tmp_path, monkeypatch):
    for index in range(4):
        write_photo(tmp_path / f"images/{index}.jpg", pixels=np.full((3024, 4032, 3), 60 * index, np.uint8))
        write_text(tmp_path / f"labels/{index}.txt", "0 0.5 0.5 0.5 0.5")
    path = write_text(tmp_path / "data.yaml", "train: images\nval: others\nnames: [a]")
    photos, decode, widths = dataset(path, "none", 640, pipeline=[Mosaic(), RandomAffine()]), images.decode_jpeg, []

    def watched(*arguments):
        widths.append((image := decode(*arguments)).shape[1])
        return image

    monkeypatch.setattr(images, "decode_jpeg", watched)
    for sample in photos.__getitems__(range(4)):
        assert {0, 60, 120, 180} <= set(np.unique(sample["img"]))
    assert widths == [1008] * 4
