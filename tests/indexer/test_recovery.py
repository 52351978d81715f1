"""`check` rebuilds or refuses, and never deletes the only copy of anything."""

import shutil

import pytest
from libraries import execute_sql, get_nonzero_counts
from synthetic_images import make_scene

import eigenlens
from eigenlens.storage.vectors.shard import get_shard_directory

pytestmark = pytest.mark.slow

KEYED_SEEDS = range(20, 28)


def search_crop(library, seed):
    return library.search(make_scene(seed).crop((40, 30, 310, 230)))[0]


def assert_complete(library, photos):
    for seed in KEYED_SEEDS:
        match = search_crop(library, seed)
        assert (match.key, match.verdict, match.tags) == (str(seed), "copy", ("keyed",))
    for seed in range(6):
        match = search_crop(library, seed)
        assert (match.path, match.verdict, match.tags) == (str(photos / f"{seed}.jpg"), "copy", ("file",))
    assert library.check().to_dict() == {"repaired": (), "problems": ()}


def populate_library(library, photos, **options):
    library.index(photos, **options)
    library.tag(library.get_image_ids(photos), add="file")
    library.add(map(make_scene, KEYED_SEEDS), KEYED_SEEDS, "keyed")
    library.close()
    return set(library.sample_ids(100))


@pytest.mark.parametrize("damage", ["UPDATE previews SET jpeg = x'00'", "DELETE FROM previews"])
def test_damaged_previews_are_rebuilt_under_the_same_ids(library, photos, damage):
    image_ids = populate_library(library, photos)
    execute_sql(library, damage)
    assert library.check().problems == ()
    assert set(library.sample_ids(100)) == image_ids
    assert_complete(library, photos)


@pytest.mark.parametrize("leftover", [None, "lost+found"])
def test_empty_shard_is_rebuilt_from_originals(library, photos, leftover):
    image_ids = populate_library(library, photos, shards=2)
    shutil.rmtree(directory := get_shard_directory(library.path, 1))
    (directory / (leftover or "")).mkdir(parents=True)
    assert library.check().problems == ()
    assert set(library.sample_ids(100)) == image_ids
    assert_complete(library, photos)


@pytest.mark.parametrize("is_remounted", [True, False])
def test_offline_files_survive_an_empty_shard(library, photos, tmp_path, is_remounted):
    image_ids = populate_library(library, photos, shards=2)
    directory = get_shard_directory(library.path, 1)
    directory.rename(tmp_path / "shard disk")
    directory.mkdir()
    photos.rename(tmp_path / "photo disk")
    assert library.check().problems
    assert set(library.sample_ids(100)) == image_ids
    library.close()
    (tmp_path / "photo disk").rename(photos)
    if is_remounted:
        shutil.rmtree(directory)
        (tmp_path / "shard disk").rename(directory)
    else:
        assert library.check().problems == ()
    assert_complete(library, photos)


def test_offline_file_with_damaged_preview_keeps_its_embedding(library, photos, tmp_path, models):
    library.index(photos, features="words", model=str(models / "siglip"))
    embeddings = execute_sql(library, "SELECT * FROM embeddings")
    execute_sql(library, "UPDATE previews SET jpeg = x'00' WHERE image_id <= 2")
    photos.rename(tmp_path / "photo disk")
    for _ in range(2):
        assert len(library.check().problems) == 2
        library.refit()
        assert (len(library.search_text("a car")), library.duplicates()) == (6, [])
    (tmp_path / "photo disk").rename(photos)
    assert library.check().problems == ()
    assert execute_sql(library, "SELECT * FROM embeddings") == embeddings
    assert [search_crop(library, seed).verdict for seed in range(6)] == ["copy"] * 6


def test_embeddings_of_a_lost_shard_are_computed_again(library, photos, models):
    populate_library(library, photos, shards=2, features="words", model=str(models / "siglip"))
    shutil.rmtree(directory := get_shard_directory(library.path, 0))
    directory.mkdir()
    library.check()
    assert library.word_coverage().done < 14
    assert get_nonzero_counts(library.index()) == {"unchanged": 6}
    assert len(library.search_text("a car", 99)) == 14


def test_swapped_shards_are_refused(library, photos, tmp_path):
    populate_library(library, photos, shards=2)
    first, second = (get_shard_directory(library.path, number) for number in range(2))

    def swap_shards():
        library.close()
        first.rename(tmp_path / "swap")
        second.rename(first)
        (tmp_path / "swap").rename(second)

    swap_shards()
    with pytest.raises(eigenlens.LibraryError, match="another library or shard"):
        library.check()
    swap_shards()
    assert_complete(library, photos)


def test_damaged_basis_of_a_shard_is_copied_from_the_catalog(library, photos):
    populate_library(library, photos, shards=2)
    execute_sql(get_shard_directory(library.path, 0), "UPDATE bases SET mean = x'00' WHERE space = 'edges'")
    assert "edges" in library.check().repaired[0]
    assert_complete(library, photos)
