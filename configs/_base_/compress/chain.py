_base_ = ["./detection.py", "./segmentation.py"]  # the checkpoint decides which of the two applies

work_dir = None  # work_dirs/CONFIG_NAME
data = None  # None takes the checkpoint's training data
teacher = None  # a checkpoint to distil from; None takes the uncompressed model
device = "auto"
seed = 0

max_drop = 0.01  # the most mAP or mIoU that the result may lose; more ends with an error
deploy = "configs/deploy/ncnn.py"  # what the result is exported with and measured on; None exports nothing
deploy_options = dict()

epochs = None  # of all stages together; None takes the task's `schedule`
img_size = None  # None takes the checkpoint's
batch_size = None  # None takes 32 for a detector up to 320 px, and else 16
calibration_photos = 128
training = dict()  # changes to the checkpoint's recipe, or to the task's `train_config`, for every stage

# In order. Beside its algorithm's arguments, a stage takes `share` of the epochs or its own `epochs`, a factor
# `lr_scale` on the learning rate, and its own `training`. Set a stage to None to leave it out.
stages = dict()
