"""Frequent, common and rare classes, by LVIS's rule on their training photos (Gupta et al., 2019)."""

RARITIES = ("frequent", "common", "rare")


def rarity_of(training_photos: int) -> str:
    return "frequent" if training_photos > 100 else "common" if training_photos > 10 else "rare"
