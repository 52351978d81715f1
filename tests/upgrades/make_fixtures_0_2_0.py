"""Write the files of release 0.2.0, and its answers about them: make_fixtures_0_2_0.py OUTPUT_DIRECTORY.

Run it with a clone of that release on PYTHONPATH. The images are generated in /photos, which is deleted afterwards.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import eigenlens

sys.path.insert(0, str(Path(__file__).parent.parent))
from manual import examples
from synthetic_images import make_scene, make_street_scene, save_dated_scenes, save_scenes

IMAGE_DIRECTORY = Path("/photos")
IMAGE_SIZE = (160, 120)
LIBRARY_OPTIONS = {"plain": {}, "sharded": {"shards": 2}, "neural": {"features": "neural", "model": "example/tiny"}}
MAKE_MODEL = """
import sys, torch, transformers as t
torch.manual_seed(0)
sizes = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, mlp_ratio=1, patch_size=8, image_size=32)
t.Dinov2Model(t.Dinov2Config(**sizes, initializer_range=0.2)).save_pretrained(sys.argv[1])
t.SiglipImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(sys.argv[1])
"""


def write_hub_cache(cache_directory):
    """Put a tiny model with random weights in a hub cache, so that the `neural` library stores a name, not a path."""
    repository, revision = cache_directory / "models--example--tiny", "a" * 40
    subprocess.run([sys.executable, "-c", MAKE_MODEL, repository / "snapshots" / revision], check=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)


def write_images():
    save_dated_scenes(IMAGE_DIRECTORY, range(5), IMAGE_SIZE)
    save_scenes(IMAGE_DIRECTORY / "private", [6], IMAGE_SIZE)
    make_scene(7, IMAGE_SIZE).save(IMAGE_DIRECTORY / "excluded.png")
    make_scene(1, IMAGE_SIZE).resize((120, 90)).save(IMAGE_DIRECTORY / "small.jpg")
    (IMAGE_DIRECTORY / "backup").mkdir()
    shutil.copy(IMAGE_DIRECTORY / "2.jpg", IMAGE_DIRECTORY / "backup" / "2 copy.jpg")
    (IMAGE_DIRECTORY / "broken.jpg").write_bytes(b"not an image")


def write_library(output_directory, name):
    """Archive a library, and its images with the holding directory. Return the library's answers."""
    with tempfile.TemporaryDirectory() as library_directory, eigenlens.open(library_directory) as library:
        library.index(IMAGE_DIRECTORY, exclude="*.png", **LIBRARY_OPTIONS[name])
        library.forget(IMAGE_DIRECTORY / "private")
        keyed_images = [make_scene(seed, IMAGE_SIZE) for seed in (10, 11, 11)]
        library.add(keyed_images, ["gate/0", "gate/1", 7], tags=[["gate"], ["gate", "night"], ["numbered"]])
        library.tag(library.id_of(IMAGE_DIRECTORY / "3.jpg"), add=["bird", "héron"])
        library.mark_different(*(library.id_of(IMAGE_DIRECTORY / file) for file in ("1.jpg", "small.jpg")))
        moves = library.tidy(yes=True).moves
        image_ids = sorted(library.sample_ids(99))
        answers = {
            "status": library.status().to_dict() | {"library": None},
            "details": [library.details(image_id).to_dict() for image_id in image_ids],
            "tags": library.tags(),
            "months": library.months(),
            "marks": [sorted(details.id for details in pair) for pair in library.marked_different()],
            "moves": moves,
            "ranking": [match.id for match in library.search_id(library.id_of(IMAGE_DIRECTORY / "3.jpg"))],
        }
        library.close()
        shutil.make_archive(output_directory / name, "zip", library_directory)
    shutil.make_archive(output_directory / "photos", "zip", IMAGE_DIRECTORY)
    return answers


def write_recognizer(output_directory, features):
    labels = ["heron", "heron", "mill", "mill"]
    paths = [IMAGE_DIRECTORY / label / f"{index}.png" for index, label in enumerate(labels)]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        make_scene(index // 2).crop((6 * (index % 2), 6 * (index % 2), 300, 220)).save(path)
    recognizer = eigenlens.Recognizer(features, false_accept_rate=0.1).fit(paths, labels, strangers=[make_scene(9)])
    recognizer.save(output_directory / f"{features}.model")
    return recognizer.recognize(make_scene(1)).to_dict()


def write_detector(output_directory):
    detector = eigenlens.Detector().fit(*zip(*map(make_street_scene, range(12)), strict=True))
    detector.save(output_directory / "detector.model")
    return [detection.to_dict() for detection in detector.detect(make_street_scene(50)[0])]


def read_manual():
    root = Path(eigenlens.__file__).parent
    pages = {page.name: examples(page) for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]}
    scripts = {script.name: script.read_text() for script in sorted(root.glob("docs/examples/*.py"))}
    return {"pages": {name: program for name, program in pages.items() if program}, "scripts": scripts}


def main(output_directory):
    answers = {"libraries": {}}
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ |= {"HF_HUB_CACHE": cache_directory, "HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}
        write_hub_cache(Path(cache_directory))
        shutil.make_archive(output_directory / "hub", "zip", cache_directory)
        for name in LIBRARY_OPTIONS:
            IMAGE_DIRECTORY.mkdir()
            try:
                write_images()
                answers["libraries"][name] = write_library(output_directory, name)
                if name == "plain":
                    answers["recognizers"] = {
                        features: write_recognizer(output_directory, features) for features in ("visual", "pixels")
                    }
            finally:
                shutil.rmtree(IMAGE_DIRECTORY)
    answers["detector"] = write_detector(output_directory)
    for name, content in {"answers": answers, "manual": read_manual()}.items():
        (output_directory / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    main(Path(sys.argv[1]))
