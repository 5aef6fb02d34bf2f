# What a config that inherits "mmseg::..." gets in the place of its loaders, schedule and hooks.
_base_ = ["./datasets/segmentation.py", "./schedules/segmentation.py", "./default_runtime.py"]

data = None
weights = None
class_names = None
epochs = None
img_size = None
batch_size = None
augmentation = None

# For a start from scratch. Otherwise the stock config's optimizer applies.
optim_wrapper = dict(optimizer=dict(lr=0.002, weight_decay=0.05), paramwise_cfg=None)
