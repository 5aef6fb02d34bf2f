"""Score an audit's facings and gaps on drawn shelves, tilted at random, that no training has seen."""

import argparse

import cv2
import numpy as np

import supermarket
from supermarket.datasets.demo.scene import GAP, HEIGHT, WIDTH, draw_scene
from supermarket.shelf.survey import survey

# A true gap of which a hand or the photo's edge leaves fewer pixels in view need not be found.
MIN_GAP_PIXELS = 800


def main() -> None:
    """Print the error in facings, and the precision and recall of empty gaps."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("segmentor")
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--tilt", type=float, default=10, help="at most so many degrees either way")
    arguments = parser.parse_args()
    detector, segmentor = supermarket.load(arguments.detector), supermarket.load(arguments.segmentor)
    errors, right, recalled = [], [], []
    for index in range(arguments.photos):
        random = np.random.default_rng([7, index])
        scene = draw_scene(random, random.uniform(-arguments.tilt, arguments.tilt))
        result = survey(detector(scene.image), (WIDTH, HEIGHT), segmentor(scene.image))
        facings = len(np.unique(scene.places, axis=0))
        errors.append(abs(sum(share.facings for share in result.products.values()) / facings - 1))
        count, regions = cv2.connectedComponents((scene.mask == GAP).view(np.uint8))
        reported = np.zeros(regions.shape, bool)
        for gap in result.gaps:
            if gap.status == "empty":
                area = cv2.fillPoly(np.zeros_like(scene.mask), [np.int32(gap.corners)], 1) > 0
                right.append((regions[area] > 0).mean() >= 0.5)
                reported |= area
        true_gaps = (regions == region for region in range(1, count))
        recalled += [reported[gap].mean() >= 0.5 for gap in true_gaps if gap.sum() >= MIN_GAP_PIXELS]
    print(f"Facings are off by {np.mean(errors):.1%} a photo.")
    print(f"Gap precision {np.mean(right):.3f} of {len(right)}, recall {np.mean(recalled):.3f} of {len(recalled)}.")


if __name__ == "__main__":
    main()
