_recorders = dict(
    logits=dict(type="ModuleOutputs", source="decode_head"), maps=dict(type="ModuleOutputs", source="backbone")
)
# Its channels are measured. It starts at zero, so that it asks nothing of the student before it has learnt.
_connector = dict(type="ConvModuleConnector", act_cfg=None, init_cfg=dict(type="Constant", layer="Conv2d", val=0))

_distiller = dict(
    type="ConfigurableDistiller",
    student_recorders=_recorders,
    teacher_recorders=_recorders,
    connectors=dict(coarse=_connector),
    distill_losses=dict(
        loss_logits=dict(type="PixelLogitLoss", temperature=2.0, loss_weight=10.0),
        loss_coarse=dict(type="FeatureLoss", loss_weight=1.0),
    ),
    loss_forward_mappings=dict(
        loss_logits=dict(
            student=dict(recorder="logits", from_student=True), teacher=dict(recorder="logits", from_student=False)
        ),
        loss_coarse=dict(
            student=dict(recorder="maps", data_idx=-1, from_student=True, connector="coarse"),
            teacher=dict(recorder="maps", data_idx=-1, from_student=False),
        ),
    ),
)
segmentation = dict(
    train_config=None,  # for losses, augmentation and optimizer; None takes the checkpoint's recipe
    schedule=dict(epochs=20, min_steps=320),  # a small dataset gets more epochs
    distiller=_distiller,
)
del _distiller, _recorders, _connector
