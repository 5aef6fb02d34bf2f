# Paths start at this file's folder. docs/store.md lists every setting.
bundle: live
sources:
  aisle: camera  # a folder; or a camera's number, or a URL such as rtsp://user:password@192.0.2.10/stream
alarm:
  command: sh retrain.sh
  anomalies: [confidence, class_mix, few_products, low_score]  # retraining does not mend a camera
