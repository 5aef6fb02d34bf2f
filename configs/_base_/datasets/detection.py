_base_ = "./photos.py"

rarity_power = 1.0  # how much more often rare products are shown: 0 is off, 1 evens them out

train_dataloader = dict(
    dataset=dict(type="DetectionDataset", rarity_power=None), collate_fn=dict(type="collate_detection")
)
val_dataloader = dict(dataset=dict(type="DetectionDataset"), collate_fn=dict(type="collate_detection"))
val_evaluator = dict(type="DetectionMetric")

# Colour tells look-alike packs apart, so no preset turns the hue far.
_medium = [dict(type="Mosaic", prob=1.0), dict(type="RandomAffine", scale=0.5, translate=0.1)]
_high = [dict(type="Mosaic", prob=1.0), dict(type="RandomAffine", scale=0.7, translate=0.1, degrees=5, shear=2)]
augmentations = dict(
    low=[
        dict(type="Mosaic", prob=0.5),
        dict(type="RandomAffine", scale=0.25, translate=0.1),
        dict(type="RandomHSV", hue=0.01, saturation=0.3, value=0.3),
        dict(type="RandomFlip", horizontal=0.5),
    ],
    medium=[
        *_medium,
        dict(type="MixUp", prob=0.05, pipeline=_medium),
        dict(type="RandomHSV", hue=0.015, saturation=0.5, value=0.4),
        dict(type="RandomFlip", horizontal=0.5),
    ],
    high=[
        *_high,
        dict(type="MixUp", prob=0.2, pipeline=_high),
        dict(type="RandomHSV", hue=0.02, saturation=0.7, value=0.5),
        dict(type="RandomFlip", horizontal=0.5),
    ],
)
del _medium, _high
