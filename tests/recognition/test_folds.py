from dataclasses import replace

import numpy as np
import pytest
from synthetic_images import encode_image, make_scene

from eigenlens import Recognizer
from eigenlens.recognition.crops import CropBatch, pair_with_boxes
from eigenlens.recognition.datasets.classification import DecodedDataset
from eigenlens.recognition.evaluation import cross_validate
from eigenlens.recognition.folds import assign_folds


def read_crops(images):
    return Recognizer().get_reader().read_batch(pair_with_boxes(images, None))


@pytest.mark.slow
def test_near_copies_share_a_fold_and_cannot_inflate_the_accuracy():
    originals = [make_scene(seed, (120, 90)) for seed in range(40)]
    edits = [
        lambda image: image,
        lambda image: encode_image(image, quality=60),
        lambda image: image.crop((3, 2, 120, 90)),
    ]
    order = np.random.default_rng(0).permutation(120)
    batch, origins = (
        read_crops([edit(image) for edit in edits for image in originals]).select_indices(order),
        order % 40,
    )
    fold_ids = assign_folds(batch, origins % 4, 5).fold_ids
    assert all(len(set(fold_ids[origins == origin])) == 1 for origin in range(40))
    assert np.bincount(fold_ids).tolist() == [24] * 5
    arbitrary_labels = [str(origin % 4) for origin in origins]
    report = cross_validate(
        Recognizer(), DecodedDataset(batch, arbitrary_labels, batch.sources), 3, lambda progress: None
    ).to_dict()
    assert report["images"] == 120
    assert report["accuracy"] < 0.5


def test_frames_of_one_clip_share_a_fold():
    crops = read_crops(make_scene(seed, (64, 64)) for seed in range(24)).crops
    class_ids, clips = np.arange(24) // 12, np.arange(24) % 3
    clip_batch = replace(
        CropBatch.from_crops(crops), sources=[f"a/clip{clip}_{frame:03}.png" for frame, clip in enumerate(clips)]
    )
    assert len(set(zip(class_ids, clips, assign_folds(clip_batch, class_ids, 4).fold_ids, strict=True))) == 6
    camera_batch = replace(CropBatch.from_crops(crops), sources=[f"a/IMG_{frame:03}.png" for frame in range(24)])
    assert np.bincount(assign_folds(camera_batch, class_ids, 4).fold_ids).tolist() == [6] * 4
