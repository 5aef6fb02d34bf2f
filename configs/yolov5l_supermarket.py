_base_ = "./yolov5s_supermarket.py"

model = dict(depth_multiple=1.0, width_multiple=1.0)
