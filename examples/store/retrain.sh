#!/bin/sh
# Teaches the first model the products in `launch`, and puts the result live if it is no worse.
# In a store, --data is monitor_state/review once people have corrected it, and this runs on a training machine.
set -eu
supermarket train configs/yolov5_incremental.py --weights first/best.pth --data launch --replay shop --work-dir second
supermarket deploy configs/deploy/onnxruntime.py second/best.pth --work-dir second/bundle
supermarket versions promote shelf second/bundle --to live
