_base_ = "../_base_/compress/chain.py"

stages = dict(distil=dict(type="Distillation", share=1, lr_scale=0.5))
detection = dict(schedule=dict(epochs=20, min_steps=1500))
