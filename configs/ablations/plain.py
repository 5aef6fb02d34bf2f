_base_ = "../yolov5n_supermarket.py"

# The starting point that each config here changes in one way: CIoU, BCE, anchor_t 4 and no resampling.
rarity_power = 0.0
model = dict(bbox_head=dict(loss_bbox=dict(type="CIoULoss"), assigner=dict(anchor_t=4.0)))
