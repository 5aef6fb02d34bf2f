_base_ = "./muon.py"

# The values of the settings that a config and the command leave as None: `full` with data, `demo` without.
schedules = dict(
    full=dict(epochs=60, img_size=512, batch_size=16, augmentation="low"),
    demo=dict(epochs=6, img_size=320, batch_size=8, augmentation="low"),
)

# The pretrained encoder's weights are several times the usual size, and BatchNorm makes only relative steps count.
optim_wrapper = dict(optimizer=dict(lr=0.008, weight_decay=0.15), paramwise_cfg=dict(lr_mult=dict(backbone=5)))

default_hooks = dict(
    class_weights=dict(type="ClassWeightHook"), checkpoint=dict(metric="mIoU"), early_stopping=dict(metric="mIoU")
)
