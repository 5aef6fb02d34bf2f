"""Photos that cannot be judged are named with the reason, and all others are judged."""

import csv
import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_text

from supermarket.datasets.demo.scene import draw_scene
from supermarket.formats.images.reading import read_image, write_image
from supermarket.shelf.photo_quality import BLURRED, DARK, FLAT, NOISY, OVEREXPOSED, SHAKEN, fault_of

SHELF = draw_scene(np.random.default_rng(0)).image


def grainy(image, sigma=2):
    return (image + np.random.default_rng(0).normal(0, sigma, (*image.shape[:2], 1))).clip(0, 255).astype(np.uint8)


def stamped(image):
    return cv2.putText(image.copy(), "2024-03-01 22:15", (10, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 2)


def glow(centre, edge):
    return cv2.resize(np.pad([[centre]], 1, constant_values=edge).astype(float), (640, 480), interpolation=2)[..., None]


@pytest.mark.parametrize("width", [480, 2000])
@pytest.mark.parametrize(
    ("image", "fault"),
    [
        (SHELF, None),
        (SHELF // 2, None),
        (cv2.GaussianBlur(SHELF, (0, 0), 1), None),
        (grainy(SHELF, 10), None),
        (np.pad(SHELF, [(0, 0), (400, 400), (0, 0)], constant_values=255), None),
        (np.pad(SHELF, [(0, 0), (600, 600), (0, 0)]), None),
        (SHELF * 0, DARK),
        (cv2.rectangle(grainy(SHELF / 25), (130, 0), (510, 34), (240,) * 3, cv2.FILLED), DARK),
        (stamped(grainy(np.full_like(SHELF, 110))), FLAT),
        (cv2.resize(np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8), (640, 480)), NOISY),
        (stamped(grainy(SHELF / 8)), DARK),
        (np.full_like(SHELF, 255), OVEREXPOSED),
        (cv2.convertScaleAbs(SHELF, alpha=5), OVEREXPOSED),
        (np.full_like(SHELF, 128), FLAT),
        (grainy(glow(220, 150) * (0.2, 0.3, 1)), FLAT),
        (cv2.GaussianBlur(SHELF, (0, 0), 4), BLURRED),
        (stamped(grainy(cv2.GaussianBlur(SHELF, (0, 0), 6), 5)), BLURRED),
        (cv2.blur(SHELF, (25, 1)), SHAKEN),
        (cv2.blur(SHELF, (1, 21)), SHAKEN),
        (cv2.filter2D(SHELF, -1, np.eye(15) / 15), (SHAKEN, BLURRED)),
    ],
)
def test_a_fault_is_named_at_any_resolution(image, fault, width):
    assert fault_of(cv2.resize(image, (width, width * 3 // 4))) in (fault if isinstance(fault, tuple) else [fault])


@pytest.mark.parametrize("shape", [(64, 80, 3), (480, 640, 3), (2000, 3000, 3)])
def test_noise_is_named(shape):
    assert fault_of(np.random.default_rng(0).integers(0, 256, shape, np.uint8)) == NOISY


@pytest.mark.parametrize("tilt", [0, 2, 10])
@pytest.mark.parametrize(("panel", "board"), [(235, 195), (30, 140), (150, 90)])
def test_a_bare_shelf_is_judged(panel, board, tilt):
    """It has nothing but its boards, which look like the streaks of a camera in motion."""
    bare = np.full((1400, 1400, 3), panel, np.uint8)
    bare[np.arange(1400) % 200 < 20] = board
    turned = cv2.warpAffine(bare, cv2.getRotationMatrix2D((700, 700), tilt, 1), (1400, 1400))[340:1060, 220:1180]
    assert fault_of(turned) is None and fault_of(grainy(turned)) is None


@given(st.integers(1, 200), st.integers(1, 200), st.integers(0, 255))
def test_a_plain_photo_of_any_size_is_refused(width, height, level):
    assert fault_of(np.full((height, width, 3), level, np.uint8)) in (DARK, FLAT, OVEREXPOSED)


@pytest.mark.parametrize("folder", ["aisles/val", "rows/val", "voids/val", "snacks/val", "gaps/valid"])
def test_real_shelves_are_judged(shared_data, folder):
    photos = sorted((shared_data / folder).rglob("*.jp*g"))[:8]
    assert [fault_of(read_image(photo)) for photo in photos] == [None] * 8


def test_the_audit_makes_no_claims_about_a_photo_that_it_cannot_judge(cli, bundle_of, blocks, tmp_path):
    write_image(tmp_path / "photos/night.png", SHELF // 10)
    write_image(tmp_path / "photos/soft.png", cv2.GaussianBlur(SHELF, (0, 0), 5))
    write_image(tmp_path / "photos/usable.png", read_image(blocks.parent / "images/val/0.png"))
    plan = write_text(tmp_path / "plan.csv", "product,row,facings\nred,9,2\n")
    code, _, error = cli("audit", bundle_of("detector", "onnxruntime"), "photos", "--out", "out", "--planogram", plan)
    assert code == 1 and "2 of 3 photos could not be judged" in error
    assert f"night.png cannot be judged: {DARK}" in error and f"soft.png cannot be judged: {BLURRED}" in error

    result = json.loads((tmp_path / "out/audit.json").read_bytes())
    assert {photo["name"]: photo["reason"] for photo in result["not_judged"]} == {
        "night.png": DARK,
        "soft.png": BLURRED,
    }
    assert [photo["name"] for photo in result["photos"]] == ["usable.png"]
    with (tmp_path / "out/audit.csv").open(encoding="utf-8-sig", newline="") as file:
        kinds = [line["kind"] for line in csv.DictReader(file) if not line["photo"].endswith("usable.png")]
    assert kinds == [f"cannot be judged: {DARK}", f"cannot be judged: {BLURRED}"]
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert DARK in page and BLURRED in page and page.count("<h3>Gaps") == page.count(">missing<") == 1
