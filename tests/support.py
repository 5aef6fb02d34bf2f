"""Small datasets and other helpers that several test files use."""

import base64
import json
import re
import socket
import sys
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import packages_distributions
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

REPOSITORY = Path(__file__).parents[1]
SHARED_DATA = REPOSITORY.parent / "shared" / "data"
NANO = "configs/yolov5n_supermarket.py"
UNET = "configs/unet_supermarket.py"
CHAIN = "configs/compress/yolov5_prune_qat_distill.py"
FCN = "configs/fcn_supermarket.py"
PASSWORD = "s3cr3t"
BLOCK_COLOURS = {"red": (30, 30, 220), "绿茶": (30, 200, 30), "$blue$ \\x": (220, 40, 30)}


def write_photo(path, size_wh=(200, 100), orientation=None, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels is None:
        pixels = np.random.default_rng(0).integers(0, 255, (*size_wh[::-1], 3), np.uint8)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return path


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_blocks(folder, outlined=False, colours=BLOCK_COLOURS, seed=0):
    """With ``outlined``, labels are polygons, and ``truth/`` has the masks that they stand for."""
    random = np.random.default_rng(seed)
    for split, count in (("train", 24), ("val", 6)):
        for index in range(count):
            width, height = (192, 128) if index % 3 else (128, 192)
            image, rows = np.full((height, width, 3), random.integers(90, 170), np.uint8), []
            mask = np.zeros((height, width), np.uint8)
            for cell in random.permutation(6)[:4]:
                label, (w, h) = random.integers(len(colours)), random.integers(28, 50, 2)
                x, y = np.array(divmod(cell, height // 64)) * 64 + random.integers(2, 12, 2)
                image[y : y + h, x : x + w] = list(colours.values())[label]
                mask[y : y + h, x : x + w] = label + 1
                box = np.divide([[x + w / 2, y + h / 2], [w, h]], (width, height))
                corners = (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (w - 1, h - 1) + (x, y) + 0.01) / (
                    width,
                    height,
                )
                rows.append(" ".join(map(str, [label, *(corners if outlined else box).ravel().tolist()])))
            if outlined:
                write_photo(folder / f"truth/{split}/{index}.png", pixels=mask)
            write_photo(folder / f"images/{split}/{index}.png", pixels=cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
            write_text(folder / f"labels/{split}/{index}.txt", "\n".join(rows))
    names = json.dumps(list(colours), ensure_ascii=False)
    return write_text(folder / "data.yaml", f"train: images/train\nval: images/val\nnames: {names}\n")


def stripes(*values):
    return np.resize(np.array(values, np.uint8), (100, 200))


def mask_dataset(folder, *masks, classes=None, photos="images", mask_folder="masks"):
    (folder / mask_folder).mkdir(parents=True)
    for index, mask in enumerate(masks):
        write_photo(folder / photos / f"{index}.jpg")
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(folder / mask_folder / f"{index}.png")
    if classes:
        write_text(folder / "classes.txt", "\n".join(classes))
    return folder


def tiny_options(data, work_dir, epochs=2, **more):
    return {"data": data, "work_dir": work_dir, "epochs": epochs, "img_size": 96, "batch_size": 8, **more}


def tiny_flags(data, work_dir, epochs=2):
    options = tiny_options(data, work_dir, epochs)
    return [str(word) for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)]


def random_checkpoint(config, class_names=tuple(BLOCK_COLOURS), with_losses=False, **options):
    """An untrained model whose BatchNorm layers all differ."""
    import torch
    from mmengine.registry import DefaultScope

    from supermarket.engine import load_config
    from supermarket.engine.checkpoints.checkpoint import Checkpoint
    from supermarket.engine.checkpoints.description import describe
    from supermarket.engine.tasks import training_task_of
    from supermarket.registry import MODELS, SCOPE

    config = load_config(config)
    config.merge_from_dict({f"model.{training_task_of(config.model).head}.num_classes": len(class_names), **options})
    description = config.to_dict()["model"] if with_losses else describe(config.model)
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope(SCOPE):
        model = MODELS.build(description)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.uniform_(0.05, 1.5).mul_(torch.randn_like(layer.weight).sign())
            layer.bias.data.normal_(0, 0.2)
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.3, 1)
    return Checkpoint(description, dict(model.state_dict()), class_names, 96)


def torchrun():
    """The start of a command that runs a program in two processes, which meet on the loopback address."""
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting]


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def coco_reference(truth, results, max_boxes=100):
    """pycocotools' precision table for a COCO dict and a result list."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    dataset = COCO()
    dataset.dataset = {"info": {}, **truth}
    dataset.createIndex()
    evaluation = COCOeval(dataset, dataset.loadRes(results), "bbox")
    evaluation.params.maxDets = [max_boxes]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0]
    return np.where(precision < 0, np.nan, precision)


def coco_truth(records, class_count):
    annotations = [
        {"image_id": image, "category_id": int(label), "bbox": xywh(box), "area": 1, "iscrowd": int(crowd)}
        for image, record in enumerate(records)
        for box, label, crowd in zip(record.boxes, record.labels, record.crowd, strict=True)
    ]
    return {
        "images": [{"id": index} for index in range(len(records))],
        "categories": [{"id": index} for index in range(class_count)],
        "annotations": [{"id": index + 1, **annotation} for index, annotation in enumerate(annotations)],
    }


def xywh(box):
    return [float(box[0]), float(box[1]), float(box[2] - box[0]), float(box[3] - box[1])]


def voc_xml(objects=(("milk", (10, 20, 40, 60)),), size=(200, 100), filename="a.jpg"):
    entry = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    header = f"<filename>{filename}</filename>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return "\n".join(["<annotation>", header, *(entry.format(name, *box) for name, box in objects), "</annotation>"])


def shape(kind, points, label="milk", **more):
    return {"label": label, "shape_type": kind, "points": points, **more}


def labelme_json(shapes, size=(200, 100), **more):
    document = {"shapes": shapes, "imagePath": "a.jpg", "imageWidth": size[0], "imageHeight": size[1], **more}
    return json.dumps(document, indent=1)


def encoded_png(pixels):
    return base64.b64encode(cv2.imencode(".png", pixels)[1]).decode()


class Camera(ThreadingHTTPServer):
    """Motion JPEG on loopback, behind a password. It drops its connections, and refuses new ones, while ``cut``."""

    def __init__(self, image, pause=0.0005):
        self.jpeg, self.pause, self.cut, self.sent = cv2.imencode(".jpg", image)[1].tobytes(), pause, False, 0
        super().__init__(("127.0.0.1", 0), CameraHandler)
        self.url = f"http://admin:{PASSWORD}@127.0.0.1:{self.server_port}/live?channel=2&token={PASSWORD}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up."""


class CameraHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        camera = self.server
        allowed = self.headers["Authorization"] == f"Basic {base64.b64encode(f'admin:{PASSWORD}'.encode()).decode()}"
        self.send_response(503 if camera.cut else 200 if allowed else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        while allowed and not camera.cut:
            jpeg = camera.jpeg
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            self.wfile.write(head.encode() + jpeg + b"\r\n")
            camera.sent += 1
            time.sleep(camera.pause)

    def log_message(self, *arguments):
        """Keep the test's output clean."""


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def fetched(url):
    """The text that a test's own server answers with, whatever the status. ``None`` while it is not up."""
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20).read().decode()
    except urllib.error.HTTPError as error:
        return error.read().decode()
    except OSError:
        return None


def edge_command(backend, *arguments):
    """The command, with every package hidden but the back end and those in requirements/edge.txt."""
    listed = re.findall(r"^[\w-]+", (REPOSITORY / "requirements/edge.txt").read_text(), re.MULTILINE)
    brought_by_pydantic = ("pydantic-core", "annotated-types", "typing-inspection")
    allowed = {*listed, *brought_by_pydantic, backend, "supermarket"}
    absent = [
        module
        for module, packages in packages_distributions().items()
        if not allowed & {package.lower().replace("_", "-") for package in packages}
    ]
    assert "torch" in absent
    program = (
        f"import sys; sys.modules.update(dict.fromkeys(set({absent}) - sys.stdlib_module_names))\n"
        "from supermarket.cli import main; sys.exit(main())"
    )
    return [sys.executable, "-c", program, *arguments]
