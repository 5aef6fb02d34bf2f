cache = "ram"  # where decoded photos are kept: ram, disk or none
cache_ram_gb = 2.0  # for each split

# Every None is filled in from the top-level settings, the data and the machine.
_dataset = dict(path=None, img_size=None, stride=None, class_names=None, leave_out=None, cache=None, cache_ram_gb=None)
_loader = dict(batch_size=None, num_workers=None, persistent_workers=None, pin_memory=None)
train_dataloader = dict(
    **_loader,
    dataset=dict(**_dataset, split="train", pipeline=None),
    sampler=dict(type="SeededSampler"),
    batch_sampler=dict(type="EvenBatchSampler"),
)
val_dataloader = dict(
    **_loader,
    dataset=dict(**_dataset, split="val", test_mode=True),
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    batch_sampler=dict(type="SameShapeBatchSampler"),
)
# For `Runner.test`. Whatever is None or left out here is as in `val_dataloader`.
test_dataloader = dict(dataset=dict(path=None, split=None, img_size=None))
del _dataset, _loader
