"""COCO average precision, by hotcoco."""

from collections.abc import Sequence

import hotcoco
import numpy as np

from supermarket.formats.records import Record
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.processing.nms import to_xywh


def precision_table(records: Sequence[Record], found: Sequence[Detections], class_count: int) -> np.ndarray:
    """COCO's ``(10, 101, classes)`` precision of the boxes ``found`` in each of the labelled ``records``.

    The axes are the IoU threshold (0.5 to 0.95), recall (0 to 1) and class. A class with no labelled box has NaN.
    """
    image_ids = np.arange(len(records))
    truth = hotcoco.COCO.from_arrays(
        [
            {"id": index, "width": record.size_wh[0], "height": record.size_wh[1]}
            for index, record in enumerate(records)
        ],
        [{"id": index, "name": str(index)} for index in range(class_count)],
        image_ids.repeat([len(record.labels) for record in records]),
        np.concatenate([record.labels for record in records]),
        to_xywh(np.concatenate([record.boxes for record in records])),
        iscrowd=np.concatenate([record.crowd for record in records]),
    )
    results = np.column_stack(
        [
            image_ids.repeat([len(detections) for detections in found]),
            to_xywh(np.concatenate([detections.boxes for detections in found])),
            np.concatenate([detections.scores for detections in found]),
            np.concatenate([detections.class_ids for detections in found]),
        ]
    )
    evaluation = hotcoco.COCOeval(truth, truth.load_res(results), "bbox")
    # COCO's own limit of 100 boxes a photo would count most of a full shelf as missed.
    evaluation.params.max_dets = [max(1, *map(len, found))]
    evaluation.params.area_rng = [[0.0, float("inf")]]
    evaluation.params.area_rng_lbl = ["all"]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision = np.asarray(evaluation.eval["precision"])[..., 0, 0]
    return np.where(precision < 0, np.nan, precision)
