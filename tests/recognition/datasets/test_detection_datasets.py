import json

import numpy as np
import pytest
from synthetic_images import build_exif, make_scene

from eigenlens.errors import InputError
from eigenlens.recognition.datasets.detection import load_detection_dataset
from eigenlens.results import ignore_progress


def make_voc_xml(*objects, size=(200, 100)):
    box_template = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    body = "".join(
        f"<object><name>{name}</name><bndbox>{box_template.format(*box)}</bndbox></object>" for name, box in objects
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{body}</annotation>"


def make_coco_json(prefix=""):
    images = [{"id": i, "file_name": f"{prefix}{name}.jpg", "width": 200, "height": 100} for i, name in enumerate("ab")]
    annotations = [{"id": 1, "image_id": 0, "category_id": 9, "bbox": [20, 10, 40, 40]}]
    return json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 9, "name": "no"}]})


VOC, YOLO = make_voc_xml(("no", (21, 11, 60, 50))), "\ufeff1 0.2 0.3 0.2 0.4\r\n\r\n"
CSV = "filename,width,class,xmin,ymin,xmax,ymax\na.jpg,200,no,20,10,60,50\nb.jpg,200,,,,,\n"
LAYOUTS = {
    "VOC beside": ("", {"a.xml": VOC}, "."),
    "VOC directories": ("JPEGImages", {"Annotations/a.xml": VOC, "SegmentationClass/a.png": ""}, "."),
    "VOC, from the image directory": ("images", {"annotations/a.xml": VOC}, "images"),
    "VOC of a larger image": ("", {"a.xml": make_voc_xml(("no", (41, 21, "120,0", 100)), size=(400, 200))}, "."),
    "YOLO beside": ("", {"a.txt": YOLO, "b.txt": "", "classes.txt": "yes\nno\n"}, "."),
    "YOLO by split": (
        "images/train",
        {"labels/train/a.txt": YOLO, "data.yaml": "names:\n 0: yes\n 1: no"},
        "images/train",
    ),
    "YOLO outline": (
        "train/images",
        {"train/labels/a.txt": "0 .1 .1 .3 .1 .2 .5", "data.yaml": "names: [no]"},
        "train",
    ),
    "COCO beside": ("", {"_annotations.coco.json": make_coco_json(), "other.json": "{}"}, "."),
    "COCO apart": (
        "train2017",
        {"annotations/instances_train2017.json": make_coco_json()},
        "annotations/instances_train2017.json",
    ),
    "COCO from Windows": ("images", {"all.json": make_coco_json("images\\")}, "all.json"),
    "CSV": ("", {"boxes.csv": CSV}, "boxes.csv"),
    "CSV in the directory": ("", {"boxes.csv": CSV}, "."),
}


def write_dataset(root, image_directory, files):
    for name, text in {f"./{image_directory}/a.jpg": "", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    for name in "ab":
        make_scene(0, (200, 100)).save(root / image_directory / f"{name}.jpg")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_layouts_load_the_same_boxes(tmp_path, layout):
    image_directory, files, source = LAYOUTS[layout]
    write_dataset(tmp_path, image_directory, files)
    dataset = load_detection_dataset(tmp_path / source, "utf-8", ignore_progress)
    paths, boxes, labels = dataset.get_fit_arguments()
    assert (paths, labels, dataset.skipped) == (
        [tmp_path / image_directory / f"{name}.jpg" for name in "ab"],
        [["no"], []],
        [],
    )
    np.testing.assert_allclose(boxes[0], [(20, 10, 60, 50)])


def test_invalid_annotations_are_reported_and_excluded_from_negatives(tmp_path):
    invalid_xml = make_voc_xml(
        ("no", (20, 10, 60, 50)), ("no", (300, 0, 320, 9)), ("no", (9, 9, 5, 5)), ("", (1, 1, 9, 9)), ("no", "abcd")
    )
    write_dataset(
        tmp_path,
        "",
        {
            "a.xml": invalid_xml,
            "b.xml": "<annotation>",
            "gone.xml": VOC,
            "turned.xml": VOC,
            "bad.jpg": "plain text, which is not an image",
        },
    )
    make_scene(0, (200, 100)).save(tmp_path / "turned.jpg", exif=build_exif(Orientation=6))
    make_scene(0, (200, 100)).save(tmp_path / "empty.jpg")
    dataset = load_detection_dataset(tmp_path, "utf-8", ignore_progress)
    paths, boxes, labels = dataset.get_fit_arguments()
    assert (paths, labels) == ([tmp_path / "a.jpg", tmp_path / "empty.jpg"], [["no", None], []])
    assert boxes[0][1] == (0, 0, 200, 100)
    reasons = " ".join(f"{skipped['path']}: {skipped['reason']}" for skipped in dataset.skipped)
    for expected_text in (
        "299,-1,320,9",
        "8,8,5,5",
        "object 4: it has no label",
        "object 5",
        "b.xml cannot",
        "gone.xml: no image",
    ):
        assert expected_text in reasons
    assert "turned.jpg: the image is 100 x 200 after EXIF orientation" in reasons
    assert "bad.jpg: not an image" in reasons


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no usable boxes; give Pascal VOC"),
        ({"a.txt": "0 20 10 60 50"}, r"a\.txt, line 1: expected .* fractions"),
        ({"a.txt": YOLO, "classes.txt": "only"}, "class 1 has no name"),
        ({"one.json": make_coco_json(), "two.json": make_coco_json()}, "pass the file"),
        ({"train/c.jpg": "", "test/d.jpg": ""}, "split into test and train"),
    ],
)
def test_invalid_directory_raises_input_error(tmp_path, files, message):
    write_dataset(tmp_path, "", files)
    with pytest.raises(InputError, match=message):
        load_detection_dataset(tmp_path, "utf-8", ignore_progress)
