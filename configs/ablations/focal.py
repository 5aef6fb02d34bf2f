_base_ = "./plain.py"

# The weight makes up for alpha, which quarters the loss of each positive.
model = dict(bbox_head=dict(loss_cls=dict(type="FocalLoss", gamma=1.5, alpha=0.25, loss_weight=2.0)))
