_base_ = "./yolov5s_supermarket.py"  # the layers are those of `weights`

custom_imports = dict(imports=["supermarket.compression"])

replay = None  # the old data, if there is any
# Take the losses and augmentation that `weights` was trained with, unless this config changes them.
inherit_recipe = True
train_dataloader = dict(sampler=dict(type="ReplaySampler", new_photos=None, old_per_new=2.0))
schedules = dict(full=dict(epochs=10))

# These fill the Nones below. `old_shown` applies with a replay, or where the new photos show most old products.
# Otherwise only the old model's outputs hold them, so those weigh far more, and the new products are learnt less well.
recipes = dict(
    old_shown=dict(lr=0.001, loss_logits=0.1, loss_maps=0.3, rarity_power=1.0),
    old_unseen=dict(lr=0.0005, loss_logits=3.0, loss_maps=10.0, rarity_power=0.0),
)
rarity_power = None
optim_wrapper = dict(optimizer=dict(lr=None, weight_decay=0.0), paramwise_cfg=dict(lr_mult=dict(bbox_head=10)))

_recorders = dict(logits=dict(type="ModuleOutputs", source="bbox_head"), maps=dict(type="ModuleOutputs", source="neck"))
algorithm = dict(
    type="KeepOldProducts",
    teacher=None,
    class_names=None,
    distiller=dict(
        type="ConfigurableDistiller",
        student_recorders=_recorders,
        teacher_recorders=_recorders,
        distill_losses=dict(
            loss_logits=dict(type="DetectionLogitLoss", temperature=2.0, loss_weight=None),
            loss_maps=dict(type="FeatureLoss", loss_weight=None),
        ),
        loss_forward_mappings={
            f"loss_{name}": dict(
                student=dict(recorder=name, from_student=True), teacher=dict(recorder=name, from_student=False)
            )
            for name in _recorders
        },
    ),
)
del _recorders

search = dict(lr=None, weight_decay=None)
# The old products' boxes are measured in the old anchors, so those stay.
default_hooks = dict(anchors=dict(min_recall=0), old_and_new=dict(type="NewProductsReportHook"))
