_base_ = "./muon.py"

# The values of the settings that a config and the command leave as None: `full` with data, `demo` without.
schedules = dict(
    full=dict(epochs=100, img_size=640, batch_size=16, augmentation="low"),
    demo=dict(epochs=6, img_size=320, batch_size=8, augmentation="low"),
)

default_hooks = dict(anchors=dict(type="AutoAnchorHook", min_recall=0.98), checkpoint=dict(metric="mAP"))
search = dict(
    box_weight=dict(key="model.bbox_head.loss_bbox.loss_weight", spread=8),
    class_weight=dict(key="model.bbox_head.loss_cls.loss_weight", spread=8),
    mosaic=dict(key="augmentations.Mosaic.prob", spread=4, max_value=1),
)
