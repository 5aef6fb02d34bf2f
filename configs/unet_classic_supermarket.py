_base_ = "./unet_supermarket.py"

# The paper's five levels at a quarter of its width, from scratch.
encoder_weights = None
model = dict(
    backbone=dict(_delete_=True, type="UNetEncoder", channels=(16, 32, 64, 128, 256)),
    decode_head=dict(channels=(16, 32, 64, 128), num_convs=2),
)
optim_wrapper = dict(paramwise_cfg=dict(lr_mult=dict(backbone=1)))
