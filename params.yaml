# What dvc.yaml runs with. Flags are written as on the command line.
data: shop
out: work_dirs/pipeline
train:
  config: configs/yolov5s_supermarket.py
  flags: ""
compress:
  config: configs/compress/yolov5_prune_qat_distill.py
  flags: ""
deploy:
  config: configs/deploy/ncnn_int8.py
  flags: ""
test:
  split: val
