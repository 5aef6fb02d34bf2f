"""Every workaround for the upstream packages, each with its reason. Importing this lets ``mmdet.models`` import."""

from supermarket.compat.mmcv_ops import stand_in_for_missing_ops

stand_in_for_missing_ops()
