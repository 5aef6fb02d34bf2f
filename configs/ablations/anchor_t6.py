_base_ = "./plain.py"

model = dict(bbox_head=dict(assigner=dict(anchor_t=6.0)))
