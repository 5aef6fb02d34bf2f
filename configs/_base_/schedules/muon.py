train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=None, val_interval=1)
val_cfg = dict(type="ValLoop", fp16=None)
optim_wrapper = dict(
    type=None,  # from `precision` and the device
    constructor="GroupedOptimWrapperConstructor",
    optimizer=dict(type="Muon", lr=0.002, weight_decay=0.05),
)
param_scheduler = dict(type="WarmupDecayLR", by_epoch=False, warmup=0.03, hold=0.3, final=0.01)

# What `tune` varies: each number by up to a factor of `spread` either way, but not above its `max_value`.
# Set an entry to None to leave it out.
search = dict(
    lr=dict(key="optim_wrapper.optimizer.lr", spread=8),
    weight_decay=dict(key="optim_wrapper.optimizer.weight_decay", spread=8),
    zoom=dict(key="augmentations.RandomAffine.scale", spread=4, max_value=0.9),
    brightness=dict(key="augmentations.RandomHSV.value", spread=4, max_value=0.9),
)

default_hooks = dict(
    weights=dict(type="StartingWeightsHook"),
    dense_gradients=dict(type="DenseGradientHook"),
    ema=dict(type="AdaptiveEMAHook", span=0.05),
    close_mosaic=dict(type="CloseMosaicHook", epochs=10, max_fraction=0.25),
    early_stopping=dict(type="ResumableEarlyStoppingHook", epochs=50),
    epoch_seed=dict(type="EpochSeedHook"),
    finite_loss=dict(type="FiniteLossHook"),
    checkpoint=dict(type="SafeCheckpointHook"),
    report=dict(type="ReportHook"),
    pictures=dict(type="PicturesHook", photos=4),  # only for the back ends of a `visualizer`
    run_folder=dict(type="RunFolderHook"),
    tracking=dict(type="TrackingHook", mlflow=True),
    logger=dict(type="LoggerHook", interval=50),
)
