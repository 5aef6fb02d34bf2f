"""Shelf audits, on drawn shelves whose truth is exact."""

import csv
import io
import json
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import write_photo

import supermarket
from supermarket.datasets.demo.catalogue import CATALOGUE
from supermarket.datasets.demo.scene import GAP, HAND, SHELF, draw_scene
from supermarket.errors import UserError
from supermarket.formats.images.masks import SHELF_CLASSES
from supermarket.runtime import Detections, Segmentation
from supermarket.shelf.auditing import audit
from supermarket.shelf.gaps import gap_classes
from supermarket.shelf.planogram import Finding, read_planogram
from supermarket.shelf.survey import survey

NAMES = ("<script>alert(1)</script>", "=1+1", "绿茶, large")
SIZE = (400, 300)


def detections(boxes, class_ids, names=NAMES):
    return Detections(
        np.array(boxes, np.float32).reshape(-1, 4), np.ones(len(class_ids)), np.array(class_ids, int), names
    )


def shelf():
    """A bare top row; a row with a gap; a row with a stack, and a hand in front."""
    boxes = [(x, 120, x + 40, 190) for x in (10, 50, 170)] + [
        (10, 220, 90, 290),
        (90, 255, 130, 290),
        (90, 220, 130, 255),
    ]
    mask = np.full(SIZE[::-1], SHELF, np.uint8)
    mask[20:90, 10:390] = mask[120:190, 90:170] = GAP
    mask[200:300, 200:260] = HAND
    return detections(boxes, [0, 0, 1, 2, 1, 1]), Segmentation(mask, SHELF_CLASSES)


@pytest.mark.parametrize("seed", range(1000, 1021))
def test_rows_and_facings_from_true_boxes_are_exact(seed):
    tilt, names = seed - 1010, tuple(product.name for product in CATALOGUE)
    scene = draw_scene(np.random.default_rng(seed), tilt)
    stacks = dict(sorted(zip(map(tuple, scene.places.tolist()), scene.labels.tolist(), strict=True)))
    rows = range(scene.places[:, 0].max() + 1)
    expected = [[names[label] for (own, _), label in stacks.items() if own == row] for row in rows]
    found = survey(detections(scene.boxes, scene.labels, names), (640, 480), Segmentation(scene.mask, SHELF_CLASSES))
    assert [row.left_to_right for row in found.rows] == expected
    assert found.tilt_degrees == pytest.approx(tilt, abs=1)


def test_gaps_shares_and_the_plan():
    found, marked = shelf()
    planned = {(1, NAMES[2]): 4, (2, NAMES[0]): 4, (3, NAMES[2]): 2, (3, NAMES[1]): 1}
    result = survey(found, SIZE, marked, planned).to_dict()
    assert [(gap["row"], gap["status"], gap["left_neighbour"], gap["right_neighbour"]) for gap in result["gaps"]] == [
        (1, "empty", None, None),
        (2, "empty", NAMES[0], NAMES[1]),
        (3, "not seen", NAMES[1], None),
    ]
    np.testing.assert_allclose(result["gaps"][1]["corners"], [[90, 120], [170, 120], [170, 190], [90, 190]], atol=1.5)
    assert result["products"][NAMES[1]] == {"facings": 2, "units": 3, "share_by_count": 0.4, "share_by_width": 0.3333}
    assert [tuple(finding.values()) for finding in result["planogram"]] == [
        ("missing", NAMES[2], 1, 4, 0),
        ("under-faced", NAMES[0], 2, 4, 2),
        ("misplaced", NAMES[1], 2, 0, 1),
        ("not seen", NAMES[2], 3, 2, 1),
    ]


def test_a_hand_in_a_gap_is_no_part_of_it():
    found, marked = shelf()
    marked.mask[100:200, 115:145] = HAND
    gaps = [gap for gap in survey(found, SIZE, marked).gaps if gap.row == 2]
    assert [gap.status for gap in gaps] == ["empty", "empty", "not seen"]
    np.testing.assert_allclose(
        [np.array(gap.corners)[:2, 0] for gap in gaps], [[90, 115], [145, 170], [115, 145]], atol=1.5
    )


def test_a_gap_is_only_suspected_until_a_segmentor_confirms_it():
    found, marked = shelf()
    assert [gap.status for gap in survey(found, SIZE).gaps] == ["suspected"]
    assert survey(found, SIZE, Segmentation(np.full_like(marked.mask, SHELF), SHELF_CLASSES)).gaps == []
    assert [gap.status for gap in survey(detections([], []), SIZE, marked).gaps] == ["empty", "empty"]


@pytest.mark.parametrize(
    "text",
    [
        'product,row,facings\n=1+1,1,2\n"绿茶, large",2,3\n',
        '\ufeffRow;Facings;Note;Product\r\n1;2,0;;=1+1\r\n;;;\r\n2;1;"a\r\nb";绿茶, large\r\n2;2;;绿茶,\xa0large \r\n',
        "product\trow\tfacings\r=1+1\t1\t2\r绿茶, large\t2.0\t3E+00",
        '\ufeffAisle 3; drinks; left; top,,\r\n,,\r\n\r\nproduct,row,facings\r\n=1+1,1,2\r\n"绿茶, large",2,3\r\n',
        '"Week 12" plan, by product, row\n"Two\nlines";;\n=1+1\n;Product;Row;Facings\n;=1+1;1;2\n;绿茶, large;2;3',
        "sep=;\r\nproduct;row;facings\r\n=1+1;1;2\r\n绿茶, large;2;3\r\n",
        '\ufeff"sep=|"\nAisle 3\nproduct|row|facings\n=1+1|1|2\n绿茶, large|2|3\n',
    ],
)
def test_a_planogram_reads_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "plan.csv").write_bytes(text.encode())
    assert read_planogram(tmp_path / "plan.csv", NAMES) == {(1, NAMES[1]): 2, (2, NAMES[2]): 3}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"product,row\n=1+1,1\n", "names each of product, row, facings"),
        (b"product,row,facings\n=1+2,1,1\n", r"line 2.*Did you mean '=1\+1'"),
        (b"product,row,facings\n=1+1,0,1\n", "row must be a whole number"),
        (b"product;row;facings\n=1+1;1;1.000\n", "facings must be a whole number"),
        (b"product,row,facings\n=1+1,1,1,5\n", "more cells"),
        (b"", "needs a header"),
        (b"Aisle 3\nproduct,row,facings\n", "no products below"),
        (b"sep=;\nAisle 3\n\nproduct;row;facings\n=1+1;x;1\n", "line 5: row must be"),
        (b"=1+1,1,1\nproduct,row,facings\n=1+1,2,1\n", "line 1: a product stands above the header"),
        ("product,row,facings\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_faulty_planogram_is_named(tmp_path, content, cause):
    (tmp_path / "plan.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_planogram(tmp_path / "plan.csv", NAMES)


@given(st.lists(st.text(max_size=30), max_size=4), st.sampled_from(",;\t"))
def test_no_title_changes_a_planogram(tmp_path_factory, titles, separator):
    path = tmp_path_factory.mktemp("plan") / "plan.csv"
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        rows = [
            *([title.replace("\0", ""), "", ""] for title in titles),
            ["product", "row", "facings"],
            [NAMES[2], 2, 3],
        ]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert read_planogram(path, NAMES) == {(2, NAMES[2]): 3}


def test_only_names_that_mean_bare_shelf_are_gaps():
    gaps = ["gap", "gaps", "GAP", "Empty-Shelf", "emptyspace", "empty_shelf", "ShelfGap", "shelfgap", "gap2"]
    gaps += ["empty (no product)", "no_stock_gap", "EMPTYSHELF", "piano_gap"]
    others = ["non_empty", "not empty", "NonEmpty", "NONEMPTY", "non-empty-shelf", "shelf_not_empty", "isNotEmpty"]
    others += ["no_gap", "nogaps", "not a gap", "gap-free", "gapless", "singapore_noodles", "MegaPack", "goods"]
    assert gap_classes(gaps + others) == list(range(len(gaps)))
    with pytest.raises(UserError, match="has only goods, non_empty"):
        gap_classes(["goods", "non_empty"])


def shelf_detector(image):
    return shelf()[0]


shelf_detector.class_names = NAMES


def write_shelf(path):
    return write_photo(path, pixels=draw_scene(np.random.default_rng(0)).image)


def tags_and_text(html):
    page, tags, texts = HTMLParser(), [], []
    page.handle_starttag, page.handle_data = lambda tag, attributes: tags.append((tag, dict(attributes))), texts.append
    page.feed(html)
    return tags, "".join(texts)


def test_names_stay_text_in_the_page_the_notebook_and_the_table(tmp_path):
    result = audit(shelf_detector, [write_shelf(tmp_path / "<b>a.png")], tmp_path / "out")
    for html in ((tmp_path / "out/report.html").read_text(encoding="utf-8"), result._repr_html_()):
        tags, text = tags_and_text(html)
        assert "script" not in dict(tags) and all(name in text for name in (*NAMES, "<b>a.png"))
        assert [attributes["src"][:16] for _, attributes in tags if "src" in attributes] == ["data:image/jpeg;"]
    with (tmp_path / "out/audit.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {line["product"] for line in csv.DictReader(file)} == {NAMES[0], "'=1+1", NAMES[2], ""}


def test_an_audit_is_typed_and_gives_what_its_json_holds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shelf(tmp_path / "shop/a.png")
    write_photo(tmp_path / "shop/dark.png", pixels=np.zeros((90, 120, 3), np.uint8))
    (tmp_path / "plan.csv").write_text("product,row,facings\n=1+1,1,3\n")
    result = audit(shelf_detector, iter(["shop", "shop/gone.png"]), "out", planogram="plan.csv")
    assert result.to_dict() == json.loads((tmp_path / "out/audit.json").read_bytes())
    assert list(result.to_dict()) == ["written", "segmentor", "planogram", "unreadable", "not_judged", "photos"]
    assert result.to_dict()["unreadable"] == ["shop/gone.png"]
    dark = {"image": str(tmp_path / "shop/dark.png"), "name": "dark.png", "size_wh": [120, 90]}
    assert [photo.to_dict() for photo in result.not_judged] == [{**dark, "reason": "it is too dark"}]
    (photo,) = result.photos
    assert " ".join(photo.to_dict()) == "image name size_wh tilt_degrees capped rows products gaps planogram"
    assert photo.rows[0].left_to_right == [NAMES[0], NAMES[0], NAMES[1]] and photo.products[NAMES[1]].units == 3
    assert [(gap.row, gap.status, gap.width_in_facings) for gap in photo.gaps] == [(1, "suspected", 2)]
    assert Finding("under-faced", NAMES[1], row=1, planned=3, found=1) in photo.planogram


def test_an_audit_shows_in_a_notebook_and_restyles_nothing_else(tmp_path):
    path = write_shelf(tmp_path / "a.png")
    result = audit(shelf_detector, [path] * 12)
    assert list(tmp_path.iterdir()) == [path]
    html = result._repr_html_()
    tags, text = tags_and_text(html)
    assert [tag for tag, _ in tags].count("img") == 10 and "first 10 of 12" in text
    assert not {"html", "meta", "title"} & dict(tags).keys()
    rules = html.partition("<style>")[2].partition("</style>")[0].strip().splitlines()
    assert all(selector.strip().startswith(".shelf-audit") for r in rules for selector in r.split("{")[0].split(","))
    # The suspected gap is tinted orange, half and half.
    untinted = np.array(Image.open(path).resize((1000, 750)))[220:270, 170:240].mean(axis=(0, 1))
    expected = np.mean([untinted, (240, 160, 0)], axis=0)
    for picture in (result.photos[0].plot(), Image.open(io.BytesIO(result.photos[0]._repr_jpeg_()))):
        assert np.array(picture)[220:270, 170:240].mean(axis=(0, 1)) == pytest.approx(expected, abs=4)


def test_an_audit_takes_models_by_path_and_names_one_of_another_task(trained, trained_unet, blocks):
    photos, detector = blocks.parent / "images/val", trained / "best.pth"
    by_path = audit(str(detector), str(photos))
    assert len(by_path.photos) == 6
    assert by_path.photos == audit(supermarket.load(detector), sorted(photos.iterdir())).photos
    with pytest.raises(UserError, match="detector is a model for segmentation"):
        audit(trained_unet / "best.pth", photos)
    with pytest.raises(UserError, match="segmentor is a model for detection"):
        audit(detector, photos, segmentor=detector)
    with pytest.raises(UserError, match="takes the paths of photos"):
        audit(detector, [np.zeros((9, 9, 3), np.uint8)])


def test_the_command_audits_with_a_bundle_and_no_torch(cli, bundle_of, trained_unet, blocks, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8")
    bundle, photos = bundle_of("detector", "onnxruntime"), blocks.parent / "images/val"
    program = "import sys; sys.modules['torch'] = None; from supermarket.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "audit", bundle, photos, "cut.jpg", "--out", "out"]
    done, result = subprocess.run(command, capture_output=True, text=True), tmp_path / "out/audit.json"
    assert done.returncode == 1 and "1 of 7 photos could not be read" in done.stderr
    units = [
        sum(share["units"] for share in photo["products"].values())
        for photo in json.loads(result.read_bytes())["photos"]
    ]
    assert units == pytest.approx([4] * 6, abs=1)
    code, _, error = cli("audit", bundle, photos, "--out", "out", "--segmentor", trained_unet / "best.pth")
    assert code == 1 and "needs a class with 'gap' or 'empty'" in error
