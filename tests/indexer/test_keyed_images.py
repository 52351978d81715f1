"""`Library.add`: images that have a key and no file."""

import numpy as np
import pytest
from libraries import execute_sql, get_nonzero_counts
from PIL import Image
from synthetic_images import add_sensor_noise, build_exif, encode_image, make_scene

import eigenlens

pytestmark = pytest.mark.slow


def crop_scene(seed, size=(320, 240)):
    return make_scene(seed, size).crop((size[0] // 8, size[1] // 8, size[0] - 10, size[1] - 10))


def test_every_input_type_gets_the_verdicts_of_a_file(indexed, photos):
    large_image = make_scene(13, (1600, 1200))
    images = [np.asarray(make_scene(10)), make_scene(11), encode_image(make_scene(12), exif=build_exif()), large_image]
    assert get_nonzero_counts(indexed.add(images, ["a", "b/1", 12, "large"], [["x"], None, ["x", "y"], []])) == {
        "added": 4
    }

    def assert_searchable():
        for image, key, query in zip(
            images, ["a", "b/1", "12", "large"], [*map(crop_scene, (10, 11, 12)), large_image.reduce(3)], strict=True
        ):
            exact_match, crop_match = indexed.search(image)[0], indexed.search(query)[0]
            assert (exact_match.key, exact_match.path, exact_match.verdict, crop_match.key, crop_match.verdict) == (
                key,
                None,
                "same",
                key,
                "copy",
            )
        assert [(result.key, result.taken) for result in indexed.browse(tags="x")] == [
            ("12", "2020-05-01T12:00:00"),
            ("a", None),
        ]

    assert_searchable()
    assert indexed.check().to_dict() == {"repaired": (), "problems": ()}
    indexed.refit()
    indexed.index()
    indexed.forget(photos)
    assert_searchable()
    result = indexed.search(large_image)[0]
    assert (result.width, indexed.search_id(result.id, box=(800, 0, 1600, 1200))[0].id) == (1600, result.id)
    assert len(indexed.original(result.id)) < 200_000 and indexed.status().keys == 4


def test_key_refers_to_its_latest_image_and_remove_deletes_all_rows(library):
    library.add([make_scene(1), make_scene(2), make_scene(2)], ["a", "c", "d"], "first")
    assert get_nonzero_counts(library.add([make_scene(3), make_scene(2)], ["a", "c"])) == {"updated": 1, "unchanged": 1}
    assert [(match.all_keys, match.tags) for match in library.search(make_scene(2))] == [
        (("c", "d"), ("first",)),
        (("a",), ()),
    ]
    assert (library.remove(["c", "nobody"]), library.search(make_scene(2))[0].all_keys) == (1, ("d",))
    assert (library.remove(["a", "d"]), library.search(make_scene(2))) == (2, [])
    assert not any(
        execute_sql(library, f"SELECT 1 FROM {table}") for table in ("images", "previews", "originals", "tags")
    )


def test_image_persists_while_a_file_or_key_refers_to_it(indexed, photos):
    data = (photos / "1.jpg").read_bytes()
    indexed.add([data, photos / "2.jpg"], ["one", "two"])
    (photos / "1.jpg").unlink()
    indexed.index()
    indexed.remove("two")
    matches = [indexed.search(crop_scene(seed))[0] for seed in (1, 2)]
    assert [(match.path, match.key) for match in matches] == [(None, "one"), (str(photos / "2.jpg"), None)]
    assert (indexed.original(matches[0].id), indexed.duplicates()) == (data, [])


def test_stream_may_reuse_its_buffer_and_commits_before_its_error(library):
    def generate_frames():
        buffer = np.empty((120, 160, 3), np.uint8)
        for seed in range(80):
            buffer[:] = np.asarray(make_scene(seed, (160, 120)))
            yield b"no picture" if seed == 5 else buffer
        raise ConnectionError

    with pytest.raises(ConnectionError):
        library.add(generate_frames(), (f"frame {number}" for number in range(999)), (["cam"] for _ in range(999)))
    assert library.tags() == {"cam": 79}
    assert [library.search(make_scene(seed, (160, 120)))[0].key for seed in (0, 79)] == ["frame 0", "frame 79"]


def test_other_readers_see_added_images_immediately(indexed):
    with eigenlens.open(indexed.path) as reader:
        for seed in range(30, 34):
            reader.search(make_scene(0))
            indexed.add([add_sensor_noise(make_scene(seed), 0)], [seed])
            assert reader.search(crop_scene(seed))[0].key == str(seed)


@pytest.mark.parametrize(
    ("images", "keys", "tags", "reason"),
    [
        (make_scene(1), ["a"], None, "list of images"),
        (np.asarray(make_scene(1)), ["a"], None, "list of images"),
        ([make_scene(1)], "a", None, "list of keys"),
        ([make_scene(1)], ["a", "b"], None, "1 images and 2 keys"),
        ([make_scene(1)], [""], None, "a key must be"),
        ([make_scene(1), make_scene(2)], ["a", "b"], ["cat", "dog"], "tags is ambiguous"),
        ([b"words"], ["a"], None, "a: not an image"),
        ([Image.new("RGB", (0, 0))], ["a"], None, "no pixels"),
    ],
)
def test_invalid_input_raises_and_adds_nothing(indexed, images, keys, tags, reason):
    with pytest.raises(eigenlens.InputError, match=reason):
        indexed.add(images, keys, tags)
    assert indexed.count_images() == 6


def test_model_selected_later_embeds_existing_keyed_images(library, models):
    library.add([make_scene(1)], ["early"])
    library.index(features="words", model=str(models / "siglip"))
    library.add([make_scene(2)], ["late"], "tag")
    assert {match.key for match in library.search_text("a car")} == {"early", "late"}
    assert [match.key for match in library.search_text("a car", tags="tag")] == ["late"]
