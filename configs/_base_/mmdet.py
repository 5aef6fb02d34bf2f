# What a config that inherits "mmdet::..." gets in the place of its loaders, schedule and hooks.
_base_ = ["./datasets/detection.py", "./schedules/detection.py", "./default_runtime.py"]

data = None
weights = None
class_names = None
epochs = None
img_size = None
batch_size = None
augmentation = None

default_hooks = dict(anchors=None)
search = dict(box_weight=None, class_weight=None)
