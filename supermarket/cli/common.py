"""Arguments that several commands share."""

from argparse import ArgumentParser

MODEL_HELP = "a checkpoint or an official YOLOv5 .pt file"
DATA_HELP = "a data.yaml, a COCO JSON file, or a folder of labelled photos"


def add_shared_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--img-size", type=int, metavar="N", help="the longer side, in pixels, that the model sees")
    parser.add_argument("--device", metavar="D", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="change config keys"
    )


def add_view_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--tta", action="store_true", help="add a mirrored pass, and for a segmentor two more scales")
    parser.add_argument("--tile", type=int, metavar="N", help="slide a window of N of the photo's pixels over it")
