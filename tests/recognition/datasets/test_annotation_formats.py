import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from eigenlens.errors import InputError
from eigenlens.recognition.datasets.csv import load_csv_dataset
from eigenlens.recognition.datasets.detection import load_detection_dataset
from eigenlens.results import ignore_progress

IMAGE_SIZE = 200, 100
CAT = "cat", (20, 10, 60, 50)
YOLO_BOX = "0.2 0.3 0.2 0.4"
CSV_HEADER = "file,label,xmin,ymin,xmax,ymax"


def write_files(root, files):
    """Write text or bytes by relative path; None is an image."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", IMAGE_SIZE).save(root / name)
        else:
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def load_files(root, files, source="."):
    """Return the (label, box) pairs by relative image path, and the skip messages."""
    write_files(root, files)
    dataset = load_detection_dataset(root / source, "utf-8", ignore_progress)
    objects_by_path = {
        path.relative_to(root).as_posix(): [
            (label, tuple(round(edge, 1) for edge in box)) for label, box in zip(labels, boxes, strict=True)
        ]
        for path, boxes, labels in zip(*dataset.get_fit_arguments(), strict=True)
    }
    return objects_by_path, "\n".join(f"{Path(skip['path']).as_posix()}: {skip['reason']}" for skip in dataset.skipped)


def make_coco(images, annotations, categories=((1, "cat"),)):
    return json.dumps(
        {
            "images": [{"id": image_id, "file_name": name} for image_id, name in images],
            "annotations": [{"category_id": 1, "bbox": [20, 10, 40, 40]} | entry for entry in annotations],
            "categories": [{"id": category_id, "name": name} for category_id, name in categories],
        }
    )


def make_voc_object(label="cat", box=(21, 11, 60, 50), extra=""):
    edges = "".join(f"<{tag}>{edge}</{tag}>" for tag, edge in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object><name>{label}</name>{extra}<bndbox>{edges}</bndbox></object>"


def make_cvat(shapes):
    return f'<annotations><image id="0" name="a.jpg" width="200" height="100">{shapes}</image></annotations>'


@pytest.mark.parametrize(
    ("rows", "config"),
    [
        ([f"{YOLO_BOX} .15 .2 2 .25 .4 1"], "kpt_shape: [2, 3]"),
        ([f"{YOLO_BOX} .15 .2 .25 .4"], "kpt_shape: [2, 2]"),
        ([f"{YOLO_BOX} .15 .2 .9 .25 .4 .8 .77 12"], "kpt_shape: [2, 3]"),
        ([f"{YOLO_BOX} .15 .2 2 0 0 0"], ""),
        ([f"{YOLO_BOX} .15 .2 1 .25 .4 1"], ""),
        ([f"{YOLO_BOX} 17"], ""),
        ([f"17 {YOLO_BOX}", f"0 {YOLO_BOX}"], ""),
        ([f"{YOLO_BOX} .9 1", f"{YOLO_BOX} .8 2", f"{YOLO_BOX} .7"], ""),
        ([f"{YOLO_BOX} .9 1"] * 3, ""),
        ([f"{YOLO_BOX} 1 .9", f"{YOLO_BOX} 5 .8"], ""),
        ([".1 .1 .3 .1 .2 .5 .95"], ""),
        ([".1 .1 .3 .1 .2 .5 .95 1", ".1 .1 .3 .1 .3 .5 .1 .5 .95 8"], ""),
        (["0,2 0,3 0,2 0,4"], ""),
    ],
)
def test_extra_yolo_columns_do_not_change_the_box(tmp_path, rows, config):
    files = {"a.jpg": None, "a.txt": "".join(f"0 {row}\n" for row in rows), "data.yaml": f"names: [cat]\n{config}"}
    assert load_files(tmp_path, files) == ({"a.jpg": [CAT] * len(rows)}, "")


@pytest.mark.parametrize(
    ("row", "config"), [(".4 .4 .6 .4 .6 .6 .4 .6", ""), (".4 .4 .6 .4 .6 .6 .5 .5", "task: segment")]
)
def test_yolo_polygon_that_resembles_keypoints_is_a_polygon(tmp_path, row, config):
    files = {"a.jpg": None, "a.txt": f"0 {row}", "data.yaml": f"names: [cat]\n{config}"}
    assert load_files(tmp_path, files) == ({"a.jpg": [("cat", (80, 40, 120, 60))]}, "")


@pytest.mark.parametrize(
    "class_files",
    [
        {"classes.txt": "0 dog\n1 cat\n"},
        {"classes.txt": "1: cat\n0: dog\n"},
        {"classes.txt": "0\tdog\r\n1\tcat"},
        {"classes.txt": "0,dog\n1,cat"},
        {"coco128.yaml": "download: coco128.zip\ntrain: images/train2017\nnames: [a, b]", "x.yml": "names: [dog, cat]"},
        {"coco128.yaml": "names: [a, b, c]", "data.yaml": "train: ../images\nnames: [dog, cat]"},
        {"labels/coco128.yaml": "download: coco128.zip\nnames: [a, b, c]", "classes.txt": "dog\ncat"},
        {
            "coco.names": "a\nb\nc",
            "coco.data": "train = /elsewhere/coco.txt\nnames = data/coco.names",
            "obj.names": "dog\ncat",
            "obj.data": "classes = 2\r\nnames = data\\obj.names\r\n",
        },
    ],
)
def test_yolo_class_names_come_from_the_file_of_the_dataset(tmp_path, class_files):
    files = {"images/a.jpg": None, "labels/a.txt": f"1 {YOLO_BOX}", **class_files}
    assert load_files(tmp_path, files) == ({"images/a.jpg": [CAT]}, "")


def test_numbers_that_cannot_be_class_ids_stay_in_labels(tmp_path):
    files = {"a.jpg": None, "a.txt": f"1 {YOLO_BOX}", "classes.txt": "30 zone\n50 zone"}
    assert load_files(tmp_path, files)[0] == {"a.jpg": [("50 zone", CAT[1])]}


@pytest.mark.parametrize("source", [".", "images/train"])
def test_yolo_labels_are_found_at_any_depth(tmp_path, source):
    files = {"data.yaml": "names: [cat]"}
    names = ["train/a", "train/x/y/a", "train/x/y/z/w/a"]
    for name in names:
        files |= {f"images/{name}.jpg": None, f"labels/{name}.txt": f"0 {YOLO_BOX}"}
    assert load_files(tmp_path, files, source) == ({f"images/{name}.jpg": [CAT] for name in names}, "")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": f"0 {YOLO_BOX} .15 .2 .25 .4"}, r"a\.txt, line 1 is ambiguous.*kpt_shape"),
        ({"a.txt": f"0 {YOLO_BOX} .9 1"}, r"a\.txt, line 1 is ambiguous.*track id"),
        ({"a.txt": f"0 .95 {YOLO_BOX}"}, r"a\.txt, line 1 is ambiguous.*confidence"),
        ({"a.txt": f"0 {YOLO_BOX}", "coco.names": "a\nb", "obj.names": "cat"}, r"coco\.names and .*obj\.names"),
        ({"a.txt": f"1 {YOLO_BOX}", "classes.txt": "1 cat\n2 dog"}, r"classes\.txt is ambiguous.*'1 cat'"),
        ({"b.csv": "file,label,x,y,w,h\na.jpg,cat,.2,.3,.2,.4"}, "line 2 is ambiguous.*x_center"),
        ({"b.csv": "file,label,x,y,w,h\na.jpg,cat,170,50,50,40"}, "line 2 is ambiguous.*x_center"),
        ({"b.csv": f'{CSV_HEADER}\na.jpg,cat,"1,125",10,60,50'}, "line 2 is ambiguous: '1,125'"),
        ({"b.csv": f"{CSV_HEADER}\na.jpg,cat,2,5,10,5,60,5,50,5"}, "more cells than the header"),
        ({"b.csv": f"{CSV_HEADER},width,height\na.jpg,cat,20,10,60,50,100,200"}, "rotated or cropped"),
        ({"b.xml": '<annotations><track id="0"/></annotations>'}, "CVAT for images"),
    ],
)
def test_ambiguous_dataset_raises_input_error(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_files(tmp_path, {"a.jpg": None, **files})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images/x/b.jpg": None, "labels/b.txt": f"0 {YOLO_BOX}"}, "x/b.jpg: ambiguous"),
        ({"images/b.jpg": None, "images/b.png": None, "labels/b.txt": f"0 {YOLO_BOX}"}, "both b.jpg and b.png"),
        ({"images/b.jpg": None, "all.json": make_coco([(1, "b.jpg")], [{"image_id": 1}])}, "all.json may hold"),
        ({"labels/x/y/b.txt": f"0 {YOLO_BOX}"}, "x/y/b.txt: no image"),
    ],
)
def test_unmatched_annotation_does_not_make_an_image_background(tmp_path, files, message):
    files = {"images/a.jpg": None, "labels/a.txt": f"0 {YOLO_BOX}", "classes.txt": "cat", **files}
    objects_by_path, skips = load_files(tmp_path, files)
    assert objects_by_path == {"images/a.jpg": [CAT]}
    assert message in skips


@pytest.mark.parametrize(
    ("images", "image_ids", "message"),
    [
        ([(2, "b.jpg"), (2, "cam1/0.jpg")], [2], "id 2 to both b.jpg and cam1/0.jpg"),
        ([(2, "b.jpg"), (3, "b.jpg")], [2], "lists it as b.jpg and again as b.jpg"),
        ([(2, "b.jpg"), (3, "./b.jpg")], [3], "again as ./b.jpg"),
        ([(2, "cam2/0.jpg")], [2], "cam2/0.jpg: no such image"),
        ([(2, "C:\\data\\cam2\\0.jpg")], [2], "cam2/0.jpg: no such image"),
        ([(2, "cam2/a.jpg")], [2, 2], "cam2/a.jpg: no such image"),
        ([(2, "c.jpg")], [2], "c.jpg: no such image"),
        ([], [9], "no image has the image_id 9"),
    ],
)
def test_invalid_coco_image_is_skipped_and_named(tmp_path, images, image_ids, message):
    coco = make_coco([(1, "a.jpg"), *images], [{"image_id": image_id} for image_id in [1, *image_ids]])
    files = dict.fromkeys(["a.jpg", "b.jpg", "cam1/0.jpg", "val2017/c.jpg"]) | {"train.json": coco}
    objects_by_path, skips = load_files(tmp_path, files, "train.json")
    assert objects_by_path == {"a.jpg": [CAT]}
    assert message in skips


def test_missing_coco_image_is_not_replaced_from_a_directory_with_the_same_names(tmp_path):
    coco = make_coco([(1, "0.jpg"), (2, "1.jpg")], [{"image_id": 1}, {"image_id": 2}])
    files = dict.fromkeys(["day/0.jpg", "night/0.jpg", "night/1.jpg"]) | {"boxes_day.json": coco}
    objects_by_path, skips = load_files(tmp_path, files)
    assert objects_by_path == {"day/0.jpg": [CAT]}
    assert "1.jpg: no such image" in skips


def test_coco_images_are_found_after_the_dataset_is_moved(tmp_path):
    coco = make_coco([(1, "/old/cam1/0.jpg"), (2, "D:\\old\\cam2\\0.jpg")], [{"image_id": "2"}])
    files = {"images/cam1/0.jpg": None, "images/cam2/0.jpg": None, "all.json": coco}
    assert load_files(tmp_path, files) == ({"images/cam1/0.jpg": [], "images/cam2/0.jpg": [CAT]}, "")


def test_repeated_coco_category_id_is_named(tmp_path):
    annotations = [{"image_id": 1}, {"image_id": 1, "category_id": 2}]
    coco = make_coco([(1, "a.jpg")], annotations, [(1, "cat"), (2, "dog"), (2, "fox")])
    assert "both dog and fox" in load_files(tmp_path, {"a.jpg": None, "all.json": coco})[1]


@pytest.mark.parametrize(("flag", "label"), [("0", "cat"), ("false", "cat"), (None, "cat"), ("1", None), (True, None)])
@pytest.mark.parametrize("key", ["iscrowd", "ignore"])
def test_coco_flags_may_be_text(tmp_path, key, flag, label):
    coco = make_coco([(1, "a.jpg")], [{"image_id": 1}, {"image_id": 1, key: flag}])
    assert load_files(tmp_path, {"a.jpg": None, "all.json": coco}) == ({"a.jpg": [CAT, (label, CAT[1])]}, "")


@pytest.mark.parametrize("caption", ["2 cats on a sofa", "", b"caf\xe9"])
def test_caption_beside_coco_image_is_ignored(tmp_path, caption):
    files = {"a.jpg": None, "a.txt": caption, "all.json": make_coco([(1, "a.jpg")], [{"image_id": 1}])}
    assert load_files(tmp_path, files) == ({"a.jpg": [CAT]}, "")


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "Big5", "utf-16", "utf8"])
def test_voc_is_read_in_its_declared_encoding(tmp_path, encoding):
    text = f"<?xml version='1.0' encoding='{encoding}'?><annotation>{make_voc_object('牛')}</annotation>"
    assert load_files(tmp_path, {"a.jpg": None, "a.xml": text.encode(encoding)}) == ({"a.jpg": [("牛", CAT[1])]}, "")


def test_voc_coordinates_are_inclusive_and_difficult_objects_have_no_label(tmp_path):
    objects = make_voc_object(box=(1, 1, 200, 100)) + make_voc_object("cat", (5, 5, 5, 5), "<difficult>1</difficult>")
    files = {"a.jpg": None, "a.xml": f"<annotation>{objects}</annotation>"}
    assert load_files(tmp_path, files) == ({"a.jpg": [("cat", (0, 0, 200, 100)), (None, (4, 4, 5, 5))]}, "")


def test_cvat_shapes_give_their_bounding_boxes(tmp_path):
    shapes = (
        '<box label="cat" xtl="10" ytl="30" xbr="70" ybr="50" rotation="90"/><tag label="day"/>'
        '<polygon label="cat" points="20,10;60,10;30.5,50"/><ellipse label="cat" cx="40" cy="30" rx="20" ry="20"/>'
        '<mask label="cat" rle="0, 1600" left="20" top="10" width="40" height="40"/><points label="eye" points="1,2"/>'
    )
    objects_by_path, skips = load_files(tmp_path, {"images/a.jpg": None, "annotations.xml": make_cvat(shapes)})
    assert objects_by_path == {"images/a.jpg": [("cat", (30, 10, 50, 70)), CAT, CAT, CAT]}
    assert "<points> shapes are not read" in skips


@pytest.mark.parametrize(
    "text",
    [
        f"{CSV_HEADER},width,height\na.jpg,cat,40,20,120,100,400,200",
        f"{CSV_HEADER},width,height\na.jpg,cat,20,10,60,50,40,40",
        f"{CSV_HEADER}\na.jpg,cat,0.1,0.1,0.3,0.5",
        f"{CSV_HEADER},width,height\na.jpg,cat,10%,10%,30%,50%,400,200",
        "file;label;xmin;ymin;xmax;ymax\na.jpg;cat;0,1;0,100;0,3;0,5",
        f'{CSV_HEADER}\na.jpg,cat,"20,0","10,00",60,50',
        "file,label,x,y,width,height\na.jpg,cat,20,10,40,40",
        "file,label,x,y,width,height\na.jpg,cat,.1,.1,.2,.4",
        "file,label,width,height,x,y,w,h\na.jpg,cat,100,50,10,5,20,20",
        "file,label,x_center,y_center,width,height\na.jpg,cat,.2,.3,.2,.4",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,name,image_width,image_height\ncat,10,5,20,20,a.jpg,100,50",
    ],
)
def test_csv_box_formats_give_the_same_box_for_detection_and_classification(tmp_path, text):
    assert load_files(tmp_path, {"a.jpg": None, "boxes.csv": text}) == ({"a.jpg": [CAT]}, "")
    [(_, box)] = load_csv_dataset(tmp_path / "boxes.csv").items
    assert box == pytest.approx(CAT[1])


@pytest.mark.parametrize("row", ["a.jpg,cat,1,2,wide,4", "a.jpg,cat,1,2", ",cat,1,2,30,40", "a.jpg,cat,0,0,1,1"])
def test_invalid_csv_row_is_skipped_and_named(tmp_path, row):
    files = {"a.jpg": None, "boxes.csv": f"{CSV_HEADER}\na.jpg,cat,20,10,60,50\n{row}"}
    objects_by_path, skips = load_files(tmp_path, files)
    assert objects_by_path == {"a.jpg": [CAT]}
    assert "line 3" in skips
    dataset = load_csv_dataset(tmp_path / "boxes.csv")
    assert (dataset.labels, ["line 3" in skip["reason"] for skip in dataset.skipped]) == (["cat"], [True])


def export_voc(objects_by_name, labels):
    return {
        f"Annotations/{name}.xml": "<annotation>"
        + "".join(make_voc_object(label, np.add(box, (1, 1, 0, 0))) for label, box in objects)
        + "</annotation>"
        for name, objects in objects_by_name.items()
    }


def export_yolo(objects_by_name, labels):
    files = {"classes.txt": "\n".join(labels)}
    for name, objects in objects_by_name.items():
        files[f"labels/{name}.txt"] = ""
        for label, box in objects:
            top_left, bottom_right = np.reshape(box, (2, 2)) / IMAGE_SIZE
            values = [labels.index(label), *(top_left + bottom_right) / 2, *bottom_right - top_left]
            files[f"labels/{name}.txt"] += " ".join(f"{value:g}" for value in values) + "\n"
    return files


def export_coco(objects_by_name, labels):
    annotations = [
        {"image_id": name, "category_id": labels.index(label), "bbox": [left, top, right - left, bottom - top]}
        for name, objects in objects_by_name.items()
        for label, (left, top, right, bottom) in objects
    ]
    return {"all.json": make_coco([(name, f"{name}.jpg") for name in objects_by_name], annotations, enumerate(labels))}


def export_cvat(objects_by_name, labels):
    template = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = "".join(
        f'<image name="{name}.jpg">{"".join(template.format(label, *box) for label, box in objects)}</image>'
        for name, objects in objects_by_name.items()
    )
    return {"annotations.xml": f"<annotations>{images}</annotations>"}


def export_csv(objects_by_name, labels):
    rows = ["file;label;left;top;right;bottom"]
    for name, objects in objects_by_name.items():
        cells = [[label, *map(str, np.divide(box, IMAGE_SIZE * 2))] for label, box in objects] or [[""] * 5]
        rows += [f"images/{name}.jpg;" + ";".join(row).replace(".", ",") for row in cells]
    return {"boxes.csv": "\n".join(rows)}


@pytest.mark.slow
@pytest.mark.parametrize("export_dataset", [export_voc, export_yolo, export_coco, export_cvat, export_csv])
@given(seed=st.integers(0, 10**6))
def test_random_datasets_survive_a_round_trip(tmp_path_factory, export_dataset, seed):
    rng, labels = np.random.default_rng(seed), ["no entry", "007", "café", "猫"]

    def generate_object():
        top_left = rng.integers(0, np.subtract(IMAGE_SIZE, 2))
        return str(rng.choice(labels)), (
            *top_left.tolist(),
            *rng.integers(top_left + 2, np.add(IMAGE_SIZE, 1)).tolist(),
        )

    objects_by_name = {
        "".join(f"d{digit}/" for digit in rng.integers(2, size=depth)) + "0": [
            generate_object() for _ in range(rng.integers(depth == 0, 4))
        ]
        for depth in range(5)
    }
    expected = {f"images/{name}.jpg": objects for name, objects in objects_by_name.items()}
    files = dict.fromkeys(expected) | export_dataset(objects_by_name, labels)
    assert load_files(tmp_path_factory.mktemp("dataset"), files) == (expected, "")
