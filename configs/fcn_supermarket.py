_base_ = "./unet_supermarket.py"

model = dict(decode_head=dict(type="SkipFCNHead", channels=32, upsample="bilinear"))  # or transposed
