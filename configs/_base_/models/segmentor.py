# A name on the Hugging Face Hub, a safetensors file, or None to start the backbone from scratch.
encoder_weights = "timm/resnet18.a1_in1k"

model = dict(
    type="Segmentor",
    data_preprocessor=dict(type="ImagePreprocessor", mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375)),
    # ResNet-18's fourth stage would be three quarters of the weights. Dilation gives the third some of its view.
    backbone=dict(
        type="mmseg.ResNet",
        depth=18,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 3),
        contract_dilation=True,
        out_indices=(0, 1, 2),
    ),
    decode_head=dict(
        num_classes=None,  # from the data
        loss_decode=dict(
            ce=dict(type="CrossEntropyLoss", class_weight="frequency", loss_weight=1.0),
            dice=dict(type="DiceLoss", loss_weight=1.0),
            focal=dict(type="FocalLoss", gamma=2.0, loss_weight=1.0),
        ),
    ),
)
