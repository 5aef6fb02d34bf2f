"""What the demo store sells."""

from typing import NamedTuple

import numpy as np

from supermarket.errors import UserError

Rgb = tuple[int, int, int]


class Product(NamedTuple):
    """A product of the demo store: a pack of some ``shape``, such as ``can``, in the colour ``body`` with a ``band``.

    ``size_wh`` is in pixels on a shelf that is 100 high. ``stack`` is how many may stand on one another.
    """

    name: str
    shape: str
    size_wh: tuple[int, int]
    body: Rgb
    band: Rgb
    stack: int = 1


RED = (205, 30, 40)
ORANGE = (245, 135, 25)
YELLOW = (250, 210, 45)
GREEN = (40, 150, 70)
TEAL = (20, 165, 160)
BLUE = (30, 70, 175)
SKY = (140, 200, 240)
PURPLE = (115, 50, 150)
PINK = (240, 120, 170)
BROWN = (105, 60, 30)
BLACK = (35, 32, 35)
WHITE = (245, 243, 235)

# Commonest first. Names that share their first word are look-alikes: one pack with a band of another colour.
CATALOGUE = (
    Product("cola_classic", "can", (24, 40), RED, WHITE, 2),
    Product("water", "bottle", (26, 84), SKY, BLUE),
    Product("milk_whole", "carton", (32, 76), WHITE, BLUE),
    Product("chips_salted", "bag", (54, 72), YELLOW, RED),
    Product("beans", "can", (30, 38), TEAL, BLACK, 2),
    Product("cereal_corn", "box", (56, 84), ORANGE, WHITE),
    Product("gum_mint", "box", (20, 15), GREEN, WHITE, 3),
    Product("toothpaste_fresh", "box", (78, 16), BLUE, WHITE, 3),
    Product("juice_orange", "carton", (34, 70), ORANGE, GREEN),
    Product("cola_zero", "can", (24, 40), RED, BLACK, 2),
    Product("coffee", "jar", (36, 56), BROWN, YELLOW),
    Product("milk_skimmed", "carton", (32, 76), WHITE, RED),
    Product("pasta", "bag", (42, 66), BLUE, YELLOW),
    Product("chips_onion", "bag", (54, 72), YELLOW, GREEN),
    Product("tea", "box", (46, 34), BLACK, YELLOW, 2),
    Product("ketchup", "bottle", (28, 66), RED, YELLOW),
    Product("gum_berry", "box", (20, 15), PINK, PURPLE, 3),
    Product("toothpaste_herbal", "box", (78, 16), BLUE, GREEN, 3),
    Product("jam", "jar", (30, 42), PURPLE, WHITE),
    Product("cereal_cocoa", "box", (56, 84), ORANGE, BROWN),
    Product("oil", "bottle", (28, 86), GREEN, YELLOW),
    Product("rice", "bag", (44, 58), WHITE, PURPLE),
    Product("shampoo", "bottle", (28, 70), PINK, WHITE),
    Product("honey", "jar", (32, 46), YELLOW, BROWN),
)
_LAUNCH_SHARE = 0.3


def shelf_shares(products: int = len(CATALOGUE), launched: int = 0) -> np.ndarray:
    """How often each of the catalogue's first ``products`` is stocked, as ``(products,)`` shares that add up to 1.

    They fall off in a long tail, except that the last ``launched`` products together get 30%.
    """
    if not 0 <= launched < products <= len(CATALOGUE):
        raise UserError(f"The demo store stocks 1 to {len(CATALOGUE)} products, and launches fewer than it stocks.")
    shares = 1 / np.arange(1, products + 1) ** 0.9
    if launched:
        launch_total = shares[:-launched].sum() * _LAUNCH_SHARE / (1 - _LAUNCH_SHARE)
        shares[-launched:] = launch_total / launched
    return shares / shares.sum()
