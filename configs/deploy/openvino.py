_base_ = "../_base_/deploy.py"

backend = "openvino"
