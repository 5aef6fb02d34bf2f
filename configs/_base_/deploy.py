# The settings that every deploy config inherits. docs/deployment.md explains each.

data = None  # photos to check the export on; None takes the checkpoint's training data, or else drawn ones
parity_photos = 32
device = "auto"

img_size = None  # None takes the checkpoint's
# dynamic: each photo at its own aspect ratio. Or a fixed input: square, rectangle (the photos' usual one), (640, 384).
shape = "dynamic"
batch_size = 1  # the most photos in one call
precision = "float32"  # of the stored weights; float16 halves the files, and int8 also computes in INT8
# With int8, for a checkpoint that is not yet quantized. float_layers are names or patterns, such as "bbox_head".
int8 = dict(calibration_photos=128, per_channel=True, float_layers=[], observer=None)
# The most mAP or mIoU that INT8 may lose against the float model. None is 0.02, plus an allowance for a small split.
max_drop = None
accuracy_photos = 200  # the most validation photos that this is measured on

# For a detector. type is standard, diou or cluster; conf=None takes the checkpoint's best-F1 confidence.
nms = dict(type="standard", conf=None, iou=0.5, max_boxes=5000, class_aware=False, in_graph=False)
