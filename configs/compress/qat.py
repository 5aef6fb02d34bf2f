_base_ = "./yolov5_prune_qat_distill.py"

stages = dict(sparsify=None, prune=None, finetune=None, qat=dict(share=1), distil=None)
detection = dict(schedule=dict(epochs=3, min_steps=200))
segmentation = dict(schedule=dict(epochs=3, min_steps=100))
