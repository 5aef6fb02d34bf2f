# The data stage writes any format as COCO, a file for each split. An edit that changes no label then reruns nothing
# else, and one in the test split reruns no training.
stages:
  data:
    cmd: supermarket data convert "${data}" --to coco --out "${out}/data"
    deps:
      - ${data}
    outs:
      - ${out}/data
  train:
    cmd: supermarket train "${train.config}" --data "${out}/data" --work-dir "${out}/train" ${train.flags}
    deps:
      - ${out}/data/annotations/train.json
      - ${out}/data/annotations/val.json
      - ${out}/data/images/train
      - ${out}/data/images/val
      - ${train.config}
      - configs/_base_
      - configs/yolov5s_supermarket.py
    outs:
      - ${out}/train/best.pth
  compress:
    cmd: >-
      supermarket compress "${compress.config}" "${out}/train/best.pth" --data "${out}/data"
      --work-dir "${out}/compress" ${compress.flags}
    deps:
      - ${out}/train/best.pth
      - ${compress.config}
      - configs/compress
    outs:
      - ${out}/compress/best.pth
  deploy:
    cmd: >-
      supermarket deploy "${deploy.config}" "${out}/compress/best.pth" --data "${out}/data"
      --work-dir "${out}/bundle" ${deploy.flags}
    deps:
      - ${out}/compress/best.pth
      - ${deploy.config}
    outs:
      - ${out}/bundle
  test:
    cmd: supermarket test "${out}/bundle" --data "${out}/data" --split ${test.split} --out "${out}/metrics.json"
    deps:
      - ${out}/bundle
      - ${out}/data/annotations/${test.split}.json
      - ${out}/data/images/${test.split}
    metrics:
      - ${out}/metrics.json
