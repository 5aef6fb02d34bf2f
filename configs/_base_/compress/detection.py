_recorders = dict(logits=dict(type="ModuleOutputs", source="bbox_head"), maps=dict(type="ModuleOutputs", source="neck"))
# Its channels are measured. It starts at zero, so that it asks nothing of the student before it has learnt.
_connector = dict(type="ConvModuleConnector", act_cfg=None, init_cfg=dict(type="Constant", layer="Conv2d", val=0))
_levels = dict(fine=0, middle=1, coarse=2)

_distiller = dict(
    type="ConfigurableDistiller",
    student_recorders=_recorders,
    teacher_recorders=_recorders,
    connectors=dict.fromkeys(_levels, _connector),
    distill_losses=dict(
        loss_logits=dict(type="DetectionLogitLoss", temperature=2.0, loss_weight=0.25),
        **{f"loss_{name}": dict(type="FeatureLoss", loss_weight=1.0) for name in _levels},
    ),
    loss_forward_mappings=dict(
        loss_logits=dict(
            student=dict(recorder="logits", from_student=True), teacher=dict(recorder="logits", from_student=False)
        ),
        **{
            f"loss_{name}": dict(
                student=dict(recorder="maps", data_idx=level, from_student=True, connector=name),
                teacher=dict(recorder="maps", data_idx=level, from_student=False),
            )
            for name, level in _levels.items()
        },
    ),
)
detection = dict(
    train_config=None,  # for losses, augmentation and optimizer; None takes the checkpoint's recipe
    schedule=dict(epochs=40, min_steps=3000),  # a small dataset gets more epochs
    distiller=_distiller,
)
del _distiller, _recorders, _connector, _levels
