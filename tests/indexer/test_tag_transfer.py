"""User tags follow the pixels when a file's metadata is rewritten."""

import pytest
from libraries import execute_sql
from synthetic_images import add_sensor_noise, build_exif, build_xmp, encode_image, make_scene

pytestmark = pytest.mark.slow

SECRET = "zq-secret-tag"


def write_image(path, image=None, **options):
    path.write_bytes(encode_image(image or make_scene(50, (1200, 900)), **options))


def get_tags(library, path):
    return library.details(library.id_of(path)).own_tags


def is_readable(library, text):
    return any(text.encode() in path.read_bytes() for path in library.path.rglob("*") if path.is_file())


@pytest.fixture
def tagged(library, photos):
    write_image(path := photos / "tagged.jpg")
    library.index(photos)
    library.tag(library.id_of(path), add=SECRET)
    return path


@pytest.mark.parametrize("name", ["tagged.jpg", "renamed.jpg"])
@pytest.mark.parametrize("shards", [None, 2])
def test_tags_follow_rewritten_metadata(library, tagged, name, shards):
    library.index(shards=shards)
    tagged.unlink()
    write_image(path := tagged.with_name(name), exif=build_exif(Rating=5), xmp=build_xmp("keyword"))
    library.index()
    assert (get_tags(library, path), library.tags()) == ((SECRET,), {SECRET: 1, "keyword": 1})
    assert (
        execute_sql(library, "SELECT * FROM tag_origins")
        == execute_sql(library, "SELECT * FROM tags WHERE image_id IS NULL")
        == []
    )


def test_tags_follow_a_file_that_returns_in_a_later_run(library, tagged):
    tagged.unlink()
    library.index()
    write_image(path := tagged.with_name("back.jpg"), exif=build_exif(Rating=5))
    library.index()
    assert get_tags(library, path) == (SECRET,)


def test_tags_follow_a_new_exif_orientation(library, tagged):
    write_image(tagged, exif=build_exif(Orientation=6))
    library.index()
    assert get_tags(library, tagged) == (SECRET,)


def test_tags_follow_after_a_model_changes_the_decoded_size(library, tagged, models):
    library.index(features="words", model=str(models / "siglip"))
    write_image(tagged, exif=build_exif(Rating=5))
    library.index()
    assert get_tags(library, tagged) == (SECRET,)


@pytest.mark.parametrize("image", [make_scene(51, (1200, 900)), add_sensor_noise(make_scene(50, (1200, 900)), 1)])
def test_another_image_at_the_path_gets_no_tags(library, tagged, image):
    write_image(tagged, image)
    library.index()
    assert library.tags() == {}


def test_removed_tag_does_not_return_with_the_old_metadata(library, tagged):
    write_image(tagged, exif=build_exif(Rating=5))
    library.index()
    library.tag(library.id_of(tagged), remove=SECRET)
    write_image(tagged)
    library.index()
    assert library.tags() == {}


@pytest.mark.parametrize("change", ["rewritten", "replaced", "deleted"])
def test_forget_erases_orphaned_tags(library, tagged, change):
    if change == "deleted":
        tagged.unlink()
    else:
        write_image(tagged, make_scene(51) if change == "replaced" else None, exif=build_exif(Rating=5))
    library.index()
    assert is_readable(library, SECRET)
    library.forget(tagged)
    assert not is_readable(library, SECRET)


def test_forget_keeps_orphaned_tags_of_other_paths(library, photos, tagged, tmp_path):
    tagged.rename(tmp_path / "trash.jpg")
    library.index()
    library.forget(photos / "0.jpg")
    (tmp_path / "trash.jpg").rename(tagged)
    library.index()
    assert get_tags(library, tagged) == (SECRET,)
