"""Write the files of release 0.1.0, and its answers about them: make_fixtures_0_1_0.py OUTPUT_DIRECTORY.

Run it with a clone of that release on PYTHONPATH. The images are generated in /pictures and a tiny random model in
/models. Both directories are deleted afterwards.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import eigenlens

sys.path.insert(0, str(Path(__file__).parent.parent))
from manual import examples
from synthetic_images import make_scene, save_scenes

IMAGE_DIRECTORY, MODEL_DIRECTORY = Path("/pictures"), Path("/models/tiny")
MAKE_MODEL = """
import sys, torch, transformers as t
torch.manual_seed(0)
sizes = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, patch_size=8)
t.ViTModel(t.ViTConfig(**sizes, image_size=32, initializer_range=0.2)).save_pretrained(sys.argv[1])
"""


def write_library(output_directory, features):
    with tempfile.TemporaryDirectory() as library_directory, eigenlens.open(library_directory) as library:
        library.index(
            IMAGE_DIRECTORY,
            features=features,
            exclude="*.png",
            model=str(MODEL_DIRECTORY) if features == "neural" else None,
        )
        library.forget(IMAGE_DIRECTORY / "private")
        library.mark_different(library.id_of(IMAGE_DIRECTORY / "1.jpg"), library.id_of(IMAGE_DIRECTORY / "small.jpg"))
        image_ids = sorted(library.sample(99))
        status = library.status().to_dict()
        spaces = [basis["space"] for basis in status["bases"] if basis["space"] != "patches"]
        IMAGE_DIRECTORY.rename("/pictures-away")
        answers = {
            "status": status | {"library": None},
            "details": [library.details(image_id).to_dict() for image_id in image_ids],
            "vectors": {space: library.projections(image_ids, space)[1][:, :4].tolist() for space in spaces},
            "ranking": [match.id for match in library.search_id(library.id_of(IMAGE_DIRECTORY / "3.jpg"))],
        }
        Path("/pictures-away").rename(IMAGE_DIRECTORY)
        library.close()
        shutil.make_archive(output_directory / features, "zip", library_directory)
    return answers


def write_descriptors(output_directory):
    """Write two previews, and their descriptors under every recipe, to rows.npz."""
    package = "eigenlens.core.features" if find_spec("eigenlens.core") else "eigenlens.search.features"
    if "core" in package:
        spaces, describe = import_module(package).spaces_by_recipe(), import_module(f"{package}.space").describe
    else:
        spaces, describe = import_module(f"{package}.spaces").BY_RECIPE, import_module(f"{package}.spaces").describe
    previews = [
        import_module(f"{package}.preview").make_preview(image) for image in (make_scene(0), make_scene(1, (200, 330)))
    ]
    arrays = {
        f"preview {preview_index}": np.frombuffer(preview, np.uint8) for preview_index, preview in enumerate(previews)
    }
    for preview_index, description in enumerate(describe(list(spaces.values()), previews)):
        for recipe, descriptors in description.items():
            arrays |= {
                f"{recipe} rows {preview_index}": descriptors.rows,
                f"{recipe} geometry {preview_index}": descriptors.geometry,
            }
    np.savez_compressed(output_directory / "rows.npz", **arrays)


def main(output_directory):
    IMAGE_DIRECTORY.mkdir()
    MODEL_DIRECTORY.mkdir(parents=True)
    try:
        subprocess.run([sys.executable, "-c", MAKE_MODEL, MODEL_DIRECTORY], check=True)
        save_scenes(IMAGE_DIRECTORY, range(6))
        save_scenes(IMAGE_DIRECTORY / "private", [6])
        make_scene(7).save(IMAGE_DIRECTORY / "excluded.png")
        make_scene(1).reduce(2).save(IMAGE_DIRECTORY / "small.jpg")
        shutil.copy(IMAGE_DIRECTORY / "2.jpg", IMAGE_DIRECTORY / "again.jpg")
        (IMAGE_DIRECTORY / "broken.jpg").write_bytes(b"not a picture")
        answers = {features: write_library(output_directory, features) for features in ("visual", "pixels", "neural")}
    finally:
        shutil.rmtree(IMAGE_DIRECTORY)
        shutil.rmtree(MODEL_DIRECTORY)
        os.rmdir(MODEL_DIRECTORY.parent)
    training_images = [make_scene(seed).crop((shift, shift, 300, 220)) for seed in range(2) for shift in (0, 6)]
    recognizer = eigenlens.Recognizer(false_accept_rate=0.1).fit(training_images, ["heron", "heron", "mill", "mill"])
    recognizer.save(output_directory / "visual.model")
    answers["model"] = recognizer.recognize(make_scene(1)).to_dict()
    compressed = eigenlens.compress(make_scene(0, (64, 48)), rank=6)
    compressed.save(output_directory / "compressed.npz")
    np.save(output_directory / "restored.npy", compressed.restore())
    write_descriptors(output_directory)
    root = Path(eigenlens.__file__).parent
    pages = {page.name: examples(page) for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]}
    (output_directory / "manual.json").write_text(
        json.dumps({name: code for name, code in pages.items() if code}, indent=1) + "\n"
    )
    (output_directory / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    main(Path(sys.argv[1]))
