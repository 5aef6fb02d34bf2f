"""Importing this registers mmdeploy's rewriters for mmdet. Those for boxes lie apart from those for models."""

import mmdeploy.codebase.mmdet.models
import mmdeploy.codebase.mmdet.structures  # noqa: F401
