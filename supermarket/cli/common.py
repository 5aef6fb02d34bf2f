"""Arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from supermarket.loading import load

CHECKPOINT_HELP = "a checkpoint or an official YOLOv5 .pt file"
MODEL_HELP = "a checkpoint, an official YOLOv5 .pt file or a bundle's folder"
DATA_HELP = "a data.yaml, a COCO JSON file, or a folder of labelled photos"


def add_shared_arguments(parser: ArgumentParser) -> None:
    """Add ``--img-size``, ``--device`` and ``--cfg-options``, which every command with a model takes."""
    parser.add_argument("--img-size", type=int, metavar="N", help="the longer side, in pixels, that the model sees")
    parser.add_argument("--device", metavar="D", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="change config keys"
    )


def add_inference_arguments(parser: ArgumentParser) -> None:
    """Add the options of the commands that predict, which ``open_model`` reads."""
    parser.add_argument("--tta", action="store_true", help="add a mirrored pass, and for a segmentor two more scales")
    parser.add_argument(
        "--tile", type=int, metavar="N", help="cut photos into tiles of N pixels, 0 for none; default: as needed"
    )
    parser.add_argument("--nms", metavar="TYPE", help="standard, diou or cluster; default: the model's")
    parser.add_argument("--precision", default="auto", metavar="P", help="a bundle's: float32, float16 or bfloat16")
    parser.add_argument("--threads", type=int, metavar="N", help="for a bundle's back end; default: the cores, up to 8")
    add_shared_arguments(parser)


def open_model(arguments: Namespace, **more: Any) -> tuple[Any, str | None]:
    """The predictor that the arguments ask for, and the path of the data that they or their config name.

    ``more`` is passed on to ``supermarket.load``.
    """
    settings = {name: vars(arguments).get(name) for name in ("data", "img_size", "device")}
    if arguments.cfg_options or vars(arguments).get("config"):  # Only these need mmengine.
        from supermarket.engine.config.files import inference_settings

        settings = inference_settings(vars(arguments).get("config"), arguments.cfg_options, settings)
    flags = {name: getattr(arguments, name) for name in ("tta", "tile", "nms", "precision", "threads")}
    device = settings["device"] or "auto"
    predictor = load(arguments.model, device=device, img_size=settings["img_size"], **flags, **more)
    return predictor, settings["data"]


def given(source: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """The values that ``source``, a config or the ``vars`` of the arguments, has for ``keys``, unless ``None``."""
    return {key: source[key] for key in keys if source.get(key) is not None}


def config_options(arguments: Namespace, flags: Iterable[str]) -> dict[str, Any]:
    """The config keys and values of ``--cfg-options``, and of those ``flags`` that are given, which beat them."""
    from supermarket.engine.config.files import parse_options

    return parse_options(arguments.cfg_options) | given(vars(arguments), flags)


def add_action(actions: Any, action: Callable[[Namespace], None]) -> ArgumentParser:
    """Add a parser, to what ``add_subparsers`` gave, that has the name and docstring of ``action`` and runs it."""
    parser = actions.add_parser(action.__name__, help=action.__doc__, description=action.__doc__)
    parser.set_defaults(run=action)
    return parser
