"""One photo of the demo store. Boxes and masks are read off the drawn pixels, so they are exact."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy.ndimage import find_objects

from supermarket.datasets.demo.catalogue import CATALOGUE, shelf_shares
from supermarket.datasets.demo.packs import pack_picture

GOODS, SHELF, GAP, HAND = range(4)
WIDTH, HEIGHT = 640, 480
MIN_ITEMS = 30
# A pack of which a hand leaves less than this in view gets no box.
_MIN_VISIBLE = 0.3
_USUAL_SHARES = shelf_shares()
_SKIN_BGR = ((165, 195, 240), (130, 170, 220), (90, 130, 185), (55, 80, 125))


@dataclass(frozen=True)
class Scene:
    """``image`` is BGR, ``boxes`` are ``x0, y0, x1, y1``, and ``mask`` indexes ``SHELF_CLASSES``.

    ``places`` has each box's row, from 0 at the top, and the left edge of its stack before any tilt.
    """

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    mask: np.ndarray
    places: np.ndarray


def draw_scene(random: np.random.Generator, tilt_degrees: float = 0, shares: np.ndarray = _USUAL_SHARES) -> Scene:
    while len((scene := _Painter(random, shares).paint(tilt_degrees)).labels) < MIN_ITEMS:
        pass
    return scene


class _Painter:
    def __init__(self, random: np.random.Generator, shares: np.ndarray) -> None:
        self.random, self.shares = random, shares
        self.image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        self.mask = np.full((HEIGHT, WIDTH), SHELF, np.uint8)
        self.item_ids = np.zeros((HEIGHT, WIDTH), np.int16)
        self.labels: list[int] = []
        self.whole_areas: list[int] = []
        self.places: list[tuple[int, int]] = []
        self.rows_stocked = 0

    def paint(self, tilt_degrees: float) -> Scene:
        random = self.random
        frame = (random.uniform(175, 230) + random.uniform(-12, 12, 3)).tolist()
        self._back_panel(np.array(frame) * random.uniform(0.4, 0.8))
        upright = int(random.integers(8, 18))
        edges = np.linspace(
            random.integers(0, 16), HEIGHT - random.integers(0, 16), random.choice([4, 4, 5]) + 1
        ).astype(int)
        rail = int((edges[1] - edges[0]) * 0.13)
        for top, bottom in pairwise(edges.tolist()):
            self._stock_row(upright, WIDTH - upright, top, bottom - rail, frame, rail)
            self.rows_stocked += 1
        self.image[: edges[0]] = self.image[edges[-1] :] = np.array(frame) * 0.7
        self.image[:, :upright] = self.image[:, -upright:] = np.array(frame) * 0.9
        for _ in range(random.choice([0, 1, 2], p=[0.5, 0.4, 0.1])):
            self._hand()
        if tilt_degrees:
            self._tilt(tilt_degrees)
        return self._photograph()

    def _tilt(self, degrees: float) -> None:
        turn, size = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), -degrees, 1), (WIDTH, HEIGHT)
        self.image[:] = cv2.warpAffine(self.image, turn, size, borderMode=cv2.BORDER_REPLICATE)
        self.mask[:] = cv2.warpAffine(self.mask, turn, size, flags=cv2.INTER_NEAREST, borderValue=(SHELF,))
        self.item_ids[:] = cv2.warpAffine(self.item_ids, turn, size, flags=cv2.INTER_NEAREST)

    def _back_panel(self, colour: np.ndarray) -> None:
        self.image[:] = colour
        pitch = int(self.random.integers(12, 20))
        for dy, dx in np.ndindex(2, 2):
            self.image[dy::pitch, dx::pitch] = colour * 0.6

    def _stock_row(self, left: int, right: int, top: int, floor: int, frame: list[float], rail: int) -> None:
        random, scale = self.random, (floor - top) / 100
        shadow = np.linspace(0.45, 1, floor - top)[:, None, None] ** 0.7
        self.image[top:floor] = self.image[top:floor] * shadow
        self.image[floor - rail // 2 : floor] = np.array(frame) * 0.8
        self.image[floor : floor + rail] = frame
        x, after_gap = left + 2, False
        while x < right:
            label = int(random.choice(len(self.shares), p=self.shares))
            product = CATALOGUE[label]
            zoom = scale * random.uniform(0.94, 1.06)
            width, height = (round(side * zoom) for side in product.size_wh)
            facings = min(int(random.integers(1, 3 if product.size_wh[0] > 50 else 5)), (right - x) // (width + 2))
            if not facings:
                if right - x < 30 * scale:
                    return
                continue
            self._price_tag(x, floor, rail)
            span = facings * (width + 2)
            after_gap = not after_gap and span >= 30 * scale and random.random() < 0.12
            if after_gap:
                self.mask[top:floor, x : x + span] = GAP
            else:
                for facing in range(facings):
                    for level in range(1, random.integers(1, product.stack + 1) + 1):
                        self.places.append((self.rows_stocked, x + facing * (width + 2)))
                        self._place(
                            label,
                            x + facing * (width + 2) + int(random.integers(2)),
                            floor - level * height,
                            width,
                            height,
                        )
            x += span + int(random.integers(0, 5))

    def _price_tag(self, x: int, y: int, rail: int) -> None:
        colour = (60, 225, 250) if self.random.random() < 0.2 else (250, 250, 250)
        cv2.rectangle(self.image, (x, y + 2), (x + 2 * rail, y + rail - 3), colour, cv2.FILLED)
        price = f"{self.random.integers(1, 9)}.{self.random.integers(10)}9"
        cv2.putText(
            self.image, price, (x + 2, y + rail - 4), cv2.FONT_HERSHEY_SIMPLEX, rail / 50, (30, 30, 30), 1, cv2.LINE_AA
        )

    def _place(self, label: int, x: int, y: int, width: int, height: int) -> None:
        pack = cv2.resize(pack_picture(CATALOGUE[label]), (width, height), interpolation=cv2.INTER_AREA)
        solid, window = pack[..., 3] > 127, np.s_[y : y + height, x : x + width]
        self.labels.append(label)
        self.whole_areas.append(int(solid.sum()))
        self.image[window][solid] = pack[solid, :3] * self.random.uniform(0.85, 1)
        self.mask[window][solid] = GOODS
        self.item_ids[window][solid] = len(self.labels)

    def _hand(self) -> None:
        """A sleeved arm that reaches in from the nearer side or from below."""
        random = self.random
        palm = np.array([random.uniform(70, WIDTH - 70), random.uniform(0.45, 0.9) * HEIGHT])
        reach = -np.pi / 2 + (0.5 - palm[0] / WIDTH) * 2 + random.uniform(-0.3, 0.3)
        size = random.uniform(17, 23)
        skin, sleeve = np.array(_SKIN_BGR[random.integers(len(_SKIN_BGR))]), random.uniform(30, 170, 3)

        def along(start: np.ndarray, angle: float, length: float) -> np.ndarray:
            return start + length * size * np.array([np.cos(angle), np.sin(angle)])

        strokes = [
            (palm, along(palm, reach, -4), 1.45, skin),
            (along(palm, reach, -3.5), along(palm, reach, -40), 2.0, sleeve),
        ]
        for angle, length in ((-0.42, 2.2), (-0.14, 2.55), (0.14, 2.5), (0.42, 2.1), (random.choice([-1.1, 1.1]), 1.8)):
            strokes.append((along(palm, reach + 1.6 * angle, 0.6), along(palm, reach + angle, length), 0.42, skin))
        strokes.append((along(palm, reach, -0.3), along(palm, reach, 0.15), 1.95, skin))
        covered = np.zeros((HEIGHT, WIDTH), np.uint8)
        for shade, extra in ((0.65, 2), (1, 0)):
            for start, end, thickness, colour in strokes:
                line = (start.astype(int).tolist(), end.astype(int).tolist())
                cv2.line(self.image, *line, (colour * shade).tolist(), int(thickness * size) + extra)
                cv2.line(covered, *line, (1,), int(thickness * size) + extra)
        self.mask[covered > 0], self.item_ids[covered > 0] = HAND, 0

    def _photograph(self) -> Scene:
        random = self.random
        light = (random.uniform(0.8, 1.1, (3, 4, 1)) * random.uniform(0.95, 1.05, 3)).astype(np.float32)
        lit: np.ndarray = self.image * cv2.resize(light, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        lit = cv2.GaussianBlur(lit, (3, 3), random.uniform(0.3, 0.7))
        lit += 6 * (random.random((HEIGHT, WIDTH, 1), np.float32) - 0.5)
        visible = np.bincount(self.item_ids.ravel(), minlength=len(self.labels) + 1)[1:]
        shown = np.flatnonzero(visible >= _MIN_VISIBLE * np.array(self.whole_areas))
        extents = find_objects(self.item_ids)
        boxes = [
            (columns.start, rows.start, columns.stop, rows.stop) for rows, columns in (extents[item] for item in shown)
        ]
        return Scene(
            lit.clip(0, 255).astype(np.uint8),
            np.array(boxes, np.float32),
            np.array(self.labels)[shown],
            self.mask,
            np.array(self.places)[shown],
        )
