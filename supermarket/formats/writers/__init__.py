"""A module for each format that is written: whole datasets as COCO, YOLO or masks, and pre-labels for two tools."""
