"""Frequent, common and rare classes, by LVIS's rule on their training photos (Gupta et al., 2019)."""

RARITIES = ("frequent", "common", "rare")


def rarity_of(training_photos: int) -> str:
    """Which of ``RARITIES`` a class is, if so many training photos show it."""
    if training_photos > 100:
        return "frequent"
    if training_photos > 10:
        return "common"
    return "rare"
