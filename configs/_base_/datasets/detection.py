cache = "ram"  # where decoded photos are kept: ram, disk or none
cache_ram_gb = 2.0  # for each split
rarity_power = 1.0  # how much more often rare products are shown: 0 is off, 1 evens them out

# Every None is filled in from the top-level settings, the data and the machine.
_dataset = dict(
    type="DetectionDataset",
    path=None,
    img_size=None,
    stride=None,
    class_names=None,
    leave_out=None,
    cache=None,
    cache_ram_gb=None,
)
_loader = dict(
    batch_size=None,
    num_workers=None,
    persistent_workers=None,
    pin_memory=None,
    collate_fn=dict(type="collate_detection"),
)
train_dataloader = dict(
    **_loader,
    dataset=dict(**_dataset, split="train", pipeline=None, rarity_power=None),
    sampler=dict(type="TicketSampler"),
    batch_sampler=dict(type="EvenBatchSampler"),
)
val_dataloader = dict(
    **_loader,
    dataset=dict(**_dataset, split="val", test_mode=True),
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    batch_sampler=dict(type="SameShapeBatchSampler"),
)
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
del _dataset, _loader, _medium, _high
