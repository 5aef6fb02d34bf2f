_base_ = "../_base_/compress/chain.py"

stages = dict(swap=dict(type="FineTuning", activation="HardSwish", share=1))  # or ReLU
detection = dict(schedule=dict(epochs=20, min_steps=1500))
