"""Arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from typing import Any

from supermarket import load

CHECKPOINT_HELP = "a checkpoint or an official YOLOv5 .pt file"
MODEL_HELP = "a checkpoint, an official YOLOv5 .pt file or a bundle's folder"
DATA_HELP = "a data.yaml, a COCO JSON file, or a folder of labelled photos"


def add_shared_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--img-size", type=int, metavar="N", help="the longer side, in pixels, that the model sees")
    parser.add_argument("--device", metavar="D", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="change config keys"
    )


def add_inference_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--tta", action="store_true", help="add a mirrored pass, and for a segmentor two more scales")
    parser.add_argument(
        "--tile", type=int, metavar="N", help="cut photos into tiles of N pixels, 0 for none; default: as needed"
    )
    parser.add_argument("--nms", metavar="TYPE", help="standard, diou or cluster; default: the model's")
    parser.add_argument("--precision", default="auto", metavar="P", help="a bundle's: float32, float16 or bfloat16")
    parser.add_argument("--threads", type=int, metavar="N", help="for a bundle's back end; default: the cores, up to 8")
    add_shared_arguments(parser)


def open_model(arguments: Namespace, **more: Any) -> tuple[Any, str | None]:
    """The predictor that the arguments ask for, and the data that they or their config name."""
    settings = {name: vars(arguments).get(name) for name in ("data", "img_size", "device")}
    if arguments.cfg_options or vars(arguments).get("config"):  # Only these need mmengine.
        from supermarket.engine.config.files import inference_settings

        settings = inference_settings(vars(arguments).get("config"), arguments.cfg_options, settings)
    flags = {name: getattr(arguments, name) for name in ("tta", "tile", "nms", "precision", "threads")}
    device = settings["device"] or "auto"
    return load(arguments.model, device=device, img_size=settings["img_size"], **flags, **more), settings["data"]
