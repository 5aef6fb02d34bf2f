"""Every workaround for the upstream packages, each with its reason. Importing this lets ``mmdet.models`` import.

The stand-in for ``mmcv._ext`` stays in ``sys.modules``, also in a host program. mmcv looks it up whenever one of
its operators is first imported, which may be long after this, and without it that import could only fail.
"""

# These two are imported first because they need the settings that they make, such as the path to OpenCV's plugins.
import cv2  # noqa: F401
import torch  # noqa: F401

from supermarket.compat.mmcv_ops import stand_in_for_missing_ops
from supermarket.support.imports import undoing_import_effects

with undoing_import_effects():
    stand_in_for_missing_ops()
