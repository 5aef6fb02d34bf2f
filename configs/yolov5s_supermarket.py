_base_ = [
    "./_base_/models/yolov5.py",
    "./_base_/datasets/detection.py",
    "./_base_/schedules/detection.py",
    "./_base_/default_runtime.py",
]

data = None  # a data.yaml, a COCO JSON file or a labelled folder; None draws the demo store
weights = None  # a checkpoint or an official YOLOv5 .pt file; None starts from scratch
class_names = None  # the classes to train; None takes all of the data's

# None takes the value from `schedules`, in _base_/schedules/detection.py.
epochs = None
img_size = None
batch_size = None
augmentation = None  # low, medium or high

model = dict(depth_multiple=0.33, width_multiple=0.5)
