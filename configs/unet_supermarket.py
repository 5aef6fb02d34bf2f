_base_ = [
    "./_base_/models/segmentor.py",
    "./_base_/datasets/segmentation.py",
    "./_base_/schedules/segmentation.py",
    "./_base_/default_runtime.py",
]

data = None  # a data.yaml, a COCO JSON file or a folder, with masks or outlines; None draws the demo store
weights = None  # a segmentor's checkpoint; None starts from `encoder_weights`
class_names = None  # the classes to train; None takes all of the data's

# None takes the value from `schedules`, in _base_/schedules/segmentation.py.
epochs = None
img_size = None
batch_size = None
augmentation = None  # low, medium or high

model = dict(decode_head=dict(type="UNetHead", channels=(32, 64)))
