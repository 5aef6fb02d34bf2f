"""One photo of the demo store. Boxes and masks are read off the drawn pixels, so they are exact."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import find_objects

from supermarket.datasets.demo.catalogue import CATALOGUE, shelf_shares
from supermarket.datasets.demo.packs import pack_picture

GOODS, SHELF, GAP, HAND = range(4)
WIDTH = 640
HEIGHT = 480
MIN_ITEMS = 30
# A pack of which a hand leaves less than this in view gets no box.
_MIN_VISIBLE = 0.3
_USUAL_SHARES = shelf_shares()
_SKIN_BGR = ((165, 195, 240), (130, 170, 220), (90, 130, 185), (55, 80, 125))


@dataclass(frozen=True)
class Scene:
    """A drawn photo of shelves, with the labels of its ``n`` packs.

    Attributes:
        image: ``(480, 640, 3)`` uint8 BGR.
        boxes: ``(n, 4)`` float32 ``x0, y0, x1, y1`` in pixels.
        labels: ``(n,)`` indices into ``CATALOGUE``.
        mask: ``(480, 640)`` uint8 indices into ``SHELF_CLASSES``.
        places: ``(n, 2)``, each pack's row, from 0 at the top, and the left edge of its stack before any tilt.
    """

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    mask: np.ndarray
    places: np.ndarray


def draw_scene(random: np.random.Generator, tilt_degrees: float = 0, shares: np.ndarray = _USUAL_SHARES) -> Scene:
    """Draw a photo with at least ``MIN_ITEMS`` packs in view, turned clockwise by ``tilt_degrees``.

    ``shares`` says how often each product is stocked, as ``shelf_shares`` gives it.
    """
    while True:
        scene = _Painter(random, shares).paint(tilt_degrees)
        if len(scene.labels) >= MIN_ITEMS:
            return scene


class _Stroke(NamedTuple):
    """A line with round ends. Its ``thickness`` is in units of the hand's size."""

    start: np.ndarray
    end: np.ndarray
    thickness: float
    colour: np.ndarray


class _Painter:
    """Paints one scene. ``item_ids`` has the number of the pack, from 1, that shows at each pixel."""

    def __init__(self, random: np.random.Generator, shares: np.ndarray) -> None:
        self.random = random
        self.shares = shares
        self.image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        self.mask = np.full((HEIGHT, WIDTH), SHELF, np.uint8)
        self.item_ids = np.zeros((HEIGHT, WIDTH), np.int16)
        self.labels: list[int] = []
        self.whole_areas: list[int] = []
        self.places: list[tuple[int, int]] = []
        self.rows_stocked = 0

    def paint(self, tilt_degrees: float) -> Scene:
        random = self.random
        frame_colour = random.uniform(175, 230) + random.uniform(-12, 12, 3)
        self._back_panel(frame_colour * random.uniform(0.4, 0.8))
        post_width = int(random.integers(8, 18))
        first_top = random.integers(0, 16)
        last_bottom = HEIGHT - random.integers(0, 16)
        row_count = random.choice([4, 4, 5])
        row_edges = np.linspace(first_top, last_bottom, row_count + 1).astype(int)
        rail_height = int((row_edges[1] - row_edges[0]) * 0.13)
        for top, bottom in pairwise(row_edges.tolist()):
            floor = bottom - rail_height
            self._empty_row(top, floor, rail_height, frame_colour)
            self._stock_row(post_width, WIDTH - post_width, top, floor, rail_height)
            self.rows_stocked += 1
        self.image[: row_edges[0]] = self.image[row_edges[-1] :] = frame_colour * 0.7
        self.image[:, :post_width] = self.image[:, -post_width:] = frame_colour * 0.9
        hand_count = random.choice([0, 1, 2], p=[0.5, 0.4, 0.1])
        for _ in range(hand_count):
            self._hand()
        if tilt_degrees:
            self._tilt(tilt_degrees)
        return self._photograph()

    def _tilt(self, degrees: float) -> None:
        turn = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), -degrees, 1)
        size = (WIDTH, HEIGHT)
        self.image[:] = cv2.warpAffine(self.image, turn, size, borderMode=cv2.BORDER_REPLICATE)
        self.mask[:] = cv2.warpAffine(self.mask, turn, size, flags=cv2.INTER_NEAREST, borderValue=(SHELF,))
        self.item_ids[:] = cv2.warpAffine(self.item_ids, turn, size, flags=cv2.INTER_NEAREST)

    def _back_panel(self, colour: np.ndarray) -> None:
        """Fill the photo with a pegboard."""
        self.image[:] = colour
        pitch = int(self.random.integers(12, 20))
        for dy, dx in np.ndindex(2, 2):
            self.image[dy::pitch, dx::pitch] = colour * 0.6

    def _empty_row(self, top: int, floor: int, rail_height: int, frame_colour: np.ndarray) -> None:
        """Paint the shadow of the shelf above, the board that packs stand on, and the price rail below it."""
        shadow = np.linspace(0.45, 1, floor - top)[:, None, None] ** 0.7
        self.image[top:floor] = self.image[top:floor] * shadow
        self.image[floor - rail_height // 2 : floor] = frame_colour * 0.8
        self.image[floor : floor + rail_height] = frame_colour

    def _stock_row(self, left: int, right: int, top: int, floor: int, rail_height: int) -> None:
        """Fill a row from the left with a few facings of one product after another, and now and then a gap."""
        random = self.random
        scale = (floor - top) / 100
        min_gap_width = 30 * scale
        x = left + 2
        is_gap = False
        while x < right:
            label = int(random.choice(len(self.shares), p=self.shares))
            product = CATALOGUE[label]
            zoom = scale * random.uniform(0.94, 1.06)
            width, height = (round(side * zoom) for side in product.size_wh)
            pitch = width + 2
            max_facings = 2 if product.size_wh[0] > 50 else 4
            facings = min(int(random.integers(1, max_facings + 1)), (right - x) // pitch)
            if not facings:
                if right - x < min_gap_width:
                    return
                continue  # A narrower product may fit.
            self._price_tag(x, floor, rail_height)
            span = facings * pitch
            # No gap follows another.
            is_gap = not is_gap and span >= min_gap_width and random.random() < 0.12
            if is_gap:
                self.mask[top:floor, x : x + span] = GAP
            else:
                for stack_left in range(x, x + span, pitch):
                    self._stack(label, stack_left, floor, width, height)
            x += span + int(random.integers(0, 5))

    def _stack(self, label: int, left: int, floor: int, width: int, height: int) -> None:
        levels = self.random.integers(1, CATALOGUE[label].stack + 1)
        for level in range(1, levels + 1):
            self.places.append((self.rows_stocked, left))
            jitter = int(self.random.integers(2))
            self._place(label, left + jitter, floor - level * height, width, height)

    def _price_tag(self, x: int, y: int, rail: int) -> None:
        colour = (60, 225, 250) if self.random.random() < 0.2 else (250, 250, 250)
        cv2.rectangle(self.image, (x, y + 2), (x + 2 * rail, y + rail - 3), colour, cv2.FILLED)
        price = f"{self.random.integers(1, 9)}.{self.random.integers(10)}9"
        cv2.putText(
            self.image, price, (x + 2, y + rail - 4), cv2.FONT_HERSHEY_SIMPLEX, rail / 50, (30, 30, 30), 1, cv2.LINE_AA
        )

    def _place(self, label: int, x: int, y: int, width: int, height: int) -> None:
        pack = cv2.resize(pack_picture(CATALOGUE[label]), (width, height), interpolation=cv2.INTER_AREA)
        solid = pack[..., 3] > 127
        window = np.s_[y : y + height, x : x + width]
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
        skin = np.array(_SKIN_BGR[random.integers(len(_SKIN_BGR))])
        sleeve = random.uniform(30, 170, 3)

        def along(start: np.ndarray, angle: float, length: float) -> np.ndarray:
            return start + length * size * np.array([np.cos(angle), np.sin(angle)])

        strokes = [
            _Stroke(palm, along(palm, reach, -4), 1.45, skin),  # The wrist.
            _Stroke(along(palm, reach, -3.5), along(palm, reach, -40), 2.0, sleeve),
        ]
        # Each finger's angle from the arm in radians, and its length.
        fingers = [(-0.42, 2.2), (-0.14, 2.55), (0.14, 2.5), (0.42, 2.1)]
        thumb = (random.choice([-1.1, 1.1]), 1.8)
        for angle, length in [*fingers, thumb]:
            knuckle = along(palm, reach + 1.6 * angle, 0.6)
            strokes.append(_Stroke(knuckle, along(palm, reach + angle, length), 0.42, skin))
        strokes.append(_Stroke(along(palm, reach, -0.3), along(palm, reach, 0.15), 1.95, skin))  # The palm.

        covered = np.zeros((HEIGHT, WIDTH), np.uint8)
        # First darker and a little wider, which leaves an outline.
        for shade, extra_px in ((0.65, 2), (1, 0)):
            for stroke in strokes:
                start = stroke.start.astype(int).tolist()
                end = stroke.end.astype(int).tolist()
                thickness = int(stroke.thickness * size) + extra_px
                cv2.line(self.image, start, end, (stroke.colour * shade).tolist(), thickness)
                cv2.line(covered, start, end, (1,), thickness)
        self.mask[covered > 0] = HAND
        self.item_ids[covered > 0] = 0

    def _photograph(self) -> Scene:
        """Add uneven light, blur and noise, and read the boxes of the packs that are in view."""
        random = self.random
        light = (random.uniform(0.8, 1.1, (3, 4, 1)) * random.uniform(0.95, 1.05, 3)).astype(np.float32)
        lit: np.ndarray = self.image * cv2.resize(light, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        lit = cv2.GaussianBlur(lit, (3, 3), random.uniform(0.3, 0.7))
        lit += 6 * (random.random((HEIGHT, WIDTH, 1), np.float32) - 0.5)
        visible = np.bincount(self.item_ids.ravel(), minlength=len(self.labels) + 1)[1:]
        shown = np.flatnonzero(visible >= _MIN_VISIBLE * np.array(self.whole_areas))
        extents = find_objects(self.item_ids)
        boxes = []
        for item in shown:
            rows, columns = extents[item]
            boxes.append((columns.start, rows.start, columns.stop, rows.stop))
        return Scene(
            image=lit.clip(0, 255).astype(np.uint8),
            boxes=np.array(boxes, np.float32),
            labels=np.array(self.labels)[shown],
            mask=self.mask,
            places=np.array(self.places)[shown],
        )
