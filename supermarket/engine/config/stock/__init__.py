"""mmdet's and mmseg's own configs, as training configs of this package."""
