"""What the README and the docs promise."""

import re
import shlex
import shutil

import pytest
from support import REPOSITORY, voc_xml, write_text

from supermarket.chain.planning import plan
from supermarket.deploy.planning import check_config
from supermarket.engine import load_config, prepare_config
from supermarket.formats.dataset import Dataset
from supermarket.registry import MODELS, SCOPE

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
CONFIGS = sorted(
    path.relative_to(REPOSITORY).as_posix() for path in REPOSITORY.glob("configs/**/*.py") if "_base_" not in path.parts
)
# Only so that it takes seconds. So brief a run learns nothing, and has no accuracy to keep.
BRIEFLY = {"train": "--epochs 1 --img-size 64", "compress": "--epochs 1 --cfg-options max_drop=1 calibration_photos=8"}


def commands_in(page):
    return [
        shlex.split(line, comments=True)
        for line in re.findall(r"^    supermarket (.*)", page.read_text(), re.MULTILINE)
    ]


def test_the_readmes_commands_take_a_labelimg_folder_to_an_audit(cli, blocks, tmp_path):
    dataset = Dataset(blocks)
    for number, record in enumerate(dataset.records[:10]):
        boxes = [(shape.name, shape.box) for shape in record.shapes(dataset.class_names)]
        shutil.copy(
            record.image,
            write_text(tmp_path / f"shop/{number}.xml", voc_xml(boxes, record.size_wh)).with_suffix(".png"),
        )
    shutil.copytree(blocks.parent / "images/val", tmp_path / "photos")
    for words in commands_in(PAGES[0]):
        code, _, error = cli(*words, *BRIEFLY.get(words[0], "").split())
        assert code == 0, (words, error)
    assert (tmp_path / "audit/report.html").read_text().count("data:image/jpeg") == 6


@pytest.mark.parametrize("name", CONFIGS)
def test_every_shipped_config_builds(name, blocks, outlined_blocks, trained, trained_unet, tmp_path):
    from mmengine.registry import DefaultScope

    config = load_config(name)
    if "backend" in config:
        check_config(config)
        assert name == f"configs/deploy/{config.backend}{'_int8' * (config.precision == 'int8')}.py"
    elif "stages" in config:
        stages = plan(config, (trained_unet if "unet" in name else trained) / "best.pth", tmp_path).stages
        assert [stage.name for stage in stages[1:]] == [stage for stage in config.stages if config.stages[stage]]
    else:
        is_detector = "bbox_head" in config.model
        config.merge_from_dict({"data": str(blocks if is_detector else outlined_blocks), "work_dir": str(tmp_path)})
        config.weights = str(trained / "best.pth") if "replay" in config else None
        with DefaultScope.overwrite_default_scope(SCOPE):
            model = MODELS.build(prepare_config(config).model)
        network = getattr(model, "architecture", model)
        assert (network.bbox_head if is_detector else network.decode_head).num_classes == (3 if is_detector else 4)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_configs_that_a_page_names_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert linked.exists() and anchor in [
            "",
            *(re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings),
        ]
    for name in re.findall(r"\b(?:configs|benchmarks|examples)/[\w/]+\.py", text):
        assert (REPOSITORY / name).exists() or "NAME" in name
