#!/bin/sh
# New products appear in the demo store; the alarm fires; the model is retrained, promoted and picked up.
# Run it in a copy of this folder.
set -eu

# A model of 19 products goes live.
supermarket data demo --out shop --products 19
supermarket train configs/yolov5n_supermarket.py --data shop --img-size 320 --batch-size 8 --epochs 15 --work-dir first
supermarket deploy configs/deploy/onnxruntime.py first/best.pth --work-dir first/bundle
supermarket versions promote shelf first/bundle --to live

# The camera sees those products, and then shelves with five new ones.
supermarket data demo --out usual --products 19 --seed 1 --train-photos 300
supermarket data demo --out launch --launched 5 --seed 2 --train-photos 100
mkdir camera
cp -r usual/images/train camera/monday
cp -r launch/images/train camera/tuesday
supermarket monitor monitor.yaml > monitor.log 2>&1 &
trap 'kill $!' EXIT

# The alarm runs retrain.sh, and the monitor takes the second bundle without a restart.
until [ "$(grep -c '^Running bundle' monitor.log)" = 2 ] || grep -q '^Error' monitor.log; do sleep 2; done
grep -E '^(Alarm|Running bundle|Old products|New products|Version|Error)' monitor.log
supermarket versions show shelf
supermarket versions trace live
