_base_ = "./photos.py"

# auto: pixels outside all outlines are background. So is a wide area of 255 at a mask's edge, such as the floor, and
# other 255 is ignored. background or ignore: all of these are that.
unlabelled = "auto"

_loader = dict(dataset=dict(type="SupermarketDataset", unlabelled=None), collate_fn=dict(type="collate_segmentation"))
train_dataloader = dict(**_loader)
val_dataloader = dict(**_loader)
val_evaluator = dict(type="SegmentationMetric")

augmentations = dict(
    low=[
        dict(type="RandomAffine", scale=0.25, translate=0.1, degrees=5),
        dict(type="RandomHSV", hue=0.01, saturation=0.3, value=0.3),
        dict(type="RandomFlip", horizontal=0.5),
    ],
    medium=[
        dict(type="Mosaic", prob=0.5),
        dict(type="RandomAffine", scale=0.4, translate=0.1, degrees=10),
        dict(type="RandomHSV", hue=0.015, saturation=0.5, value=0.4),
        dict(type="RandomFlip", horizontal=0.5),
    ],
    high=[
        dict(type="Mosaic", prob=1.0),
        dict(type="RandomAffine", scale=0.5, translate=0.2, degrees=15, shear=4),
        dict(type="RandomHSV", hue=0.05, saturation=0.7, value=0.5),
        dict(type="RandomFlip", horizontal=0.5),
    ],
)
del _loader
