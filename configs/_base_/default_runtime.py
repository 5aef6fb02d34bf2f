default_scope = "supermarket"

work_dir = None  # work_dirs/CONFIG_NAME
device = "auto"
precision = "auto"  # auto, float32 or mixed
seed = 0
demo_store = dict(train_photos=400, val_photos=60, seed=0)

experiment_name = None
custom_hooks = []
randomness = dict(seed=None)
model_wrapper_cfg = None
env_cfg = dict(cudnn_benchmark=True, mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0))
