_base_ = "./muon.py"

# The values of the settings that a config and the command leave as None: `full` with data, `demo` without.
schedules = dict(
    full=dict(epochs=60, img_size=512, batch_size=8, augmentation="medium"),
    demo=dict(epochs=6, img_size=320, batch_size=8, augmentation="low"),
)

default_hooks = dict(
    class_weights=dict(type="ClassWeightHook"), checkpoint=dict(metric="mIoU"), early_stopping=dict(metric="mIoU")
)
