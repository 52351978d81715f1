import numpy as np
import pytest
from PIL import Image
from synthetic_images import make_street_scene

from eigenlens.media.video import VideoFrame, open_video_writer, read_frames


@pytest.fixture
def model(detector, tmp_path):
    detector.save(tmp_path / "model")
    return tmp_path / "model"


def save_streets(directory, seeds):
    directory.mkdir()
    rows = ["path,label,left,top,right,bottom"]
    for seed in seeds:
        image, boxes, labels = make_street_scene(seed)
        image.save(directory / f"{seed}.png")
        rows += [f"{seed}.png,{label},{','.join(map(str, box))}" for box, label in zip(boxes, labels, strict=True)]
    (directory / "boxes.csv").write_text("\n".join(rows))
    return directory


@pytest.mark.slow
def test_train_then_evaluate(cli, tmp_path):
    train, test = save_streets(tmp_path / "train", range(6)), save_streets(tmp_path / "test", range(50, 56))
    [report] = cli("train", train, "--detect", "-o", tmp_path / "m", "--json").objects
    assert (report["images"], report["boxes"]) == (6, {"cross": 4, "lamp": 4, "ring": 4})
    with (test / "boxes.csv").open("a") as file:
        file.write("\n50.png,heron,0,0,20,20")
    [report] = cli("evaluate", tmp_path / "m", test, "--json").objects
    average_precisions = {row["label"]: row["ap"] for row in report["classes"]}
    assert average_precisions.pop("heron") == 0
    assert min(average_precisions.values()) > 0.7
    assert report["mean_ap"] == pytest.approx(sum(average_precisions.values()) / 4)
    assert "50.png: missed heron" in cli("evaluate", tmp_path / "m", test).stdout
    assert "is a detector" in cli("recognize", tmp_path / "m", test, status=1).stderr


@pytest.mark.slow
def test_detect_writes_annotated_images_and_preserves_inputs(cli, model, tmp_path):
    directory = save_streets(tmp_path / "in", [50, 51])
    (directory / "broken.jpg").write_bytes(b"?")
    original_bytes = (directory / "50.png").read_bytes()
    result = cli("detect", model, directory, "-o", tmp_path / "out", "--json")
    assert "broken.jpg" in result.stderr
    for line, seed in zip(result.objects, (50, 51), strict=True):
        assert line["query"] == str(directory / f"{seed}.png")
        assert {detection["label"] for detection in line["detections"]} == set(make_street_scene(seed)[2])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["50.png.boxes.jpg", "51.png.boxes.jpg"]
    cli("detect", model, directory / "50.png", "-o", tmp_path / "one.png")
    changed = (np.asarray(Image.open(tmp_path / "one.png")) != np.asarray(make_street_scene(50)[0])).any(axis=2)
    assert 0.01 < changed.mean() < 0.4
    assert (
        "is an input"
        in cli("detect", model, directory / "50.png", "-o", directory / "50.png", "--force", status=1).stderr
    )
    assert (directory / "50.png").read_bytes() == original_bytes
    assert "nothing found" in cli("detect", model, directory / "50.png", "--min-confidence", "1").stdout


@pytest.mark.slow
def test_detect_in_video_preserves_frame_times(cli, model, tmp_path):
    pytest.importorskip("av")
    times = [0, 0.04, 0.5]
    with open_video_writer(tmp_path / "in.mp4") as write:
        for time in times:
            write(VideoFrame(make_street_scene(50)[0], time))
    lines = cli("detect", model, tmp_path / "in.mp4", "-o", tmp_path / "out.mkv", "--json").objects
    assert [(line["frame"], line["time"]) for line in lines] == list(enumerate(times))
    assert all(
        {detection["label"] for detection in line["detections"]} == set(make_street_scene(50)[2]) for line in lines
    )
    assert [frame.time for frame in read_frames(tmp_path / "out.mkv")] == pytest.approx(times)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile in.mp4\n")
    assert "unknown format" in cli("detect", model, tmp_path / "list.mp4", "-o", tmp_path / "no.mp4", status=1).stderr
    assert not (tmp_path / "no.mp4").exists()
