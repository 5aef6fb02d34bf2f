"""Telling a photo that shows a shelf, stocked or bare, from one that shows too little to say.

Each limit lies where detectors begin to lose a large part of the products. None asks for products or much detail.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from supermarket.runtime.processing.letterbox import resize

DARK = "it is too dark"
OVEREXPOSED = "it is overexposed"
NOISY = "it is mostly noise"
FLAT = "it is blank, as from a covered lens"
BLURRED = "it is blurred"
SHAKEN = "it is blurred by motion"

# Photos are measured with a shorter side of at most this, so that their resolution does not matter.
_MEASURED_SIDE = 480
# In grey levels.
_MIN_HIGHLIGHTS, _MIN_RANGE, _WHITE, _PALE_SHADOWS = 70, 25, 250, 60
_FAINT_NOISE, _MAX_NOISE = 4, 25
_BLACK = 3
_MAX_WHITE_SHARE, _MAX_UNLIT_SHARE, _MAX_MARGIN_SHARE = 0.4, 0.75, 0.36
_PATCH_SIDE, _BLOCK_SIDE = 80, 24
# Real shelves have 0.25 and more, and grain of two pixels half as much.
_MIN_LAYOUT_CONTRAST = 0.16
_FINE_SIGMA, _COARSE_SIGMA = 1, 4
# A patch has edges from this energy up, and a measure needs this share of such patches.
_MIN_EDGE_ENERGY, _MIN_PATCH_SHARE = 0.25, 0.1
# What white noise of variance 1 adds to the fine energy.
_NOISE_ENERGY = 0.026
# Fine energy over coarse energy. Sharp photos have 5 to 15, and blur takes it towards 1.
_MIN_SHARPNESS_ACROSS, _MIN_SHARPNESS_ALONG = 3.2, 3.7


class _Energy(NamedTuple):
    """Each patch's variance of the gradient, ``across`` its main edges and ``along`` them."""

    across: np.ndarray
    along: np.ndarray


def fault_of(image: np.ndarray) -> str | None:
    """Why a BGR photo cannot be judged, as one of this module's phrases, or ``None`` if it can."""
    zoom = min(1, _MEASURED_SIDE / min(image.shape[:2]))
    size_wh = (round(image.shape[1] * zoom), round(image.shape[0] * zoom))
    grey = cv2.cvtColor(resize(image, size_wh), cv2.COLOR_BGR2GRAY)
    grey = _without_margins(grey).astype(np.float32)
    fine = cv2.GaussianBlur(grey, (0, 0), _FINE_SIGMA)
    coarse = cv2.GaussianBlur(grey, (0, 0), _COARSE_SIGMA)
    sample = fine[::3, ::3]
    darkest, shadows, highlights, brightest = np.percentile(sample, (0.5, 10, 97, 99.5))
    if highlights < _MIN_HIGHLIGHTS or _unlit_share(fine) > _MAX_UNLIT_SHARE:
        return DARK
    if np.mean(sample >= _WHITE) > _MAX_WHITE_SHARE and shadows > _PALE_SHADOWS:
        return OVEREXPOSED
    noise = _noise_of(grey)
    if noise > min(_MAX_NOISE, max(_FAINT_NOISE, 2 * float(coarse.std()))):
        return NOISY
    if brightest - darkest < _MIN_RANGE:
        return FLAT
    # Coarse grain looks like detail, but averages out over a block, as no shelf does.
    if min(grey.shape) >= 2 * _PATCH_SIDE and _layout_contrast(grey) < _MIN_LAYOUT_CONTRAST:
        return NOISY
    noise_energy = _NOISE_ENERGY * noise**2
    across, along = _edge_energy(fine)
    fine_energy = _Energy(across - noise_energy, along - noise_energy)
    coarse_energy = _edge_energy(coarse)
    if _sharpness(fine_energy.across, coarse_energy.across) < _MIN_SHARPNESS_ACROSS:
        return BLURRED
    # Motion leaves streaks, which are sharp across and fade along. A bare shelf's boards do not change along at all.
    if _sharpness(fine_energy.along, coarse_energy.along) < _MIN_SHARPNESS_ALONG:
        return SHAKEN
    # A camera writes its clock along the top or the bottom.
    inner = fine_energy.across[1:-1] if len(fine_energy.across) > 3 else fine_energy.across
    return FLAT if np.mean(inner > _MIN_EDGE_ENERGY) < _MIN_PATCH_SHARE else None


def _without_margins(grey: np.ndarray) -> np.ndarray:
    """A grey photo without the pure white or black bars that some apps add on opposite sides."""
    for _ in range(2):
        is_bar = (grey.min(axis=1) >= _WHITE) | (grey.max(axis=1) <= _BLACK)
        margin = min(int(np.argmin(is_bar)), int(np.argmin(is_bar[::-1])))
        if margin <= _MAX_MARGIN_SHARE * len(grey):
            grey = grey[margin : len(grey) - margin]
        grey = grey.T
    return np.ascontiguousarray(grey)


def _unlit_share(grey: np.ndarray) -> float:
    """The share of the photo with nothing bright within half a patch, which one lamp hardly lowers."""
    step = 4
    patch = np.ones((_PATCH_SIDE // step, _PATCH_SIDE // step), np.uint8)
    brightest_nearby = cv2.dilate(grey[::step, ::step], patch)
    return float(np.mean(brightest_nearby < _MIN_HIGHLIGHTS))


def _layout_contrast(grey: np.ndarray) -> float:
    """The spread of the means of small blocks, as a share of that of the pixels."""
    blocks_wh = (grey.shape[1] // _BLOCK_SIDE, grey.shape[0] // _BLOCK_SIDE)
    return float(cv2.resize(grey, blocks_wh, interpolation=cv2.INTER_AREA).std() / grey.std())


def _noise_of(grey: np.ndarray) -> float:
    """The noise's standard deviation, by Immerkær's filter (1996). The median passes over edges."""
    filter_gain = 6
    median_of_unit_noise = 0.6745
    residue = cv2.Sobel(grey, cv2.CV_32F, 2, 2)[::3, ::3]
    return float(np.median(np.abs(residue))) / (filter_gain * median_of_unit_noise)


def _edge_energy(grey: np.ndarray) -> _Energy:
    """The eigenvalues of the gradient's covariance in each patch. An even slope of the light adds nothing to them."""
    grid_wh = (max(1, grey.shape[1] // _PATCH_SIDE), max(1, grey.shape[0] // _PATCH_SIDE))

    def mean(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, grid_wh, interpolation=cv2.INTER_AREA)

    dx = cv2.Sobel(grey, cv2.CV_32F, 1, 0, scale=1 / 8)
    dy = cv2.Sobel(grey, cv2.CV_32F, 0, 1, scale=1 / 8)
    mean_x, mean_y = mean(dx), mean(dy)
    variance_x = mean(dx * dx) - mean_x * mean_x
    variance_y = mean(dy * dy) - mean_y * mean_y
    covariance = mean(dx * dy) - mean_x * mean_y
    middle = (variance_x + variance_y) / 2
    spread = np.hypot((variance_x - variance_y) / 2, covariance)
    return _Energy(middle + spread, middle - spread)


def _sharpness(fine_energy: np.ndarray, coarse_energy: np.ndarray) -> float:
    """Fine over coarse energy in the median patch that has edges, or infinity if too few have any.

    A time stamp or a soft corner does not move the median.
    """
    has_edges = coarse_energy > _MIN_EDGE_ENERGY
    if has_edges.mean() < _MIN_PATCH_SHARE:
        return math.inf
    return float(np.median(fine_energy[has_edges] / coarse_energy[has_edges]))
