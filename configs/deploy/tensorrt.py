_base_ = "../_base_/deploy.py"

backend = "tensorrt"
precision = "float16"  # beside a float32 graph, for a GPU that fails parity in float16
