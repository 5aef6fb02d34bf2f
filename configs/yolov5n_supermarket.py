_base_ = "./yolov5s_supermarket.py"

model = dict(depth_multiple=0.33, width_multiple=0.25)
