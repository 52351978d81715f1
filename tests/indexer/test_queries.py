"""Queries against an indexed library, and the FAISS indexes that answer them."""

import io
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import sklearn.decomposition
from hypothesis import given
from hypothesis import strategies as st
from libraries import save_noise_images
from PIL import Image
from synthetic_images import add_sensor_noise, build_exif, encode_image, make_scene, save_scenes

import eigenlens
from eigenlens.features.base import IndexLayout
from eigenlens.features.descriptors import GEOMETRY_BITS
from eigenlens.storage.vectors.faiss_index import ImageSelector, VectorIndex, search_indexes, train_codebook


@pytest.mark.slow
def test_every_input_type_is_a_valid_query(indexed, photos):
    path = photos / "2.jpg"
    with path.open("rb") as file:
        encoded_queries = [path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), file]
        assert {
            (match.path, match.verdict, match.score) for query in encoded_queries for match in indexed.search(query, 1)
        } == {(str(path), "same", 1)}
    pixels = np.asarray(Image.open(path))
    decoded_queries = [Image.open(path), pixels, pixels / 255, np.asarray(Image.open(path).convert("L"))]
    assert {(match.path, match.verdict) for query in decoded_queries for match in indexed.search(query, 1)} == {
        (str(path), "copy")
    }


@pytest.mark.slow
def test_matches_are_ordered_same_copy_similar(library, photos):
    make_scene(2).crop((30, 20, 300, 220)).save(photos / "crop.jpg")
    library.index(photos)
    matches = library.search(photos / "2.jpg", k=np.int64(5))
    assert [match.verdict for match in matches] == ["same", "copy", "similar", "similar", "similar"]
    assert all(1 >= previous.score >= current.score >= 0 for previous, current in itertools.pairwise(matches))
    assert (matches[1].width, matches[1].height, matches[2].region) == (270, 200, None)


@pytest.mark.slow
def test_box_restricts_the_query_to_a_region(indexed, photos):
    side_by_side = Image.new("RGB", (640, 240))
    side_by_side.paste(make_scene(0), (0, 0))
    side_by_side.paste(make_scene(1), (320, 0))
    best_match, second_match = indexed.search(side_by_side, 2, box=(320, 0, 700, 240))
    assert (best_match.path, best_match.verdict, second_match.verdict) == (str(photos / "1.jpg"), "copy", "similar")
    assert np.allclose(
        [np.min(best_match.query_region, 0), np.max(best_match.query_region, 0)], [[0.5, 0], [1, 1]], atol=0.02
    )


@pytest.mark.slow
def test_directory_filter_applies_before_top_k(library, tmp_path):
    (tmp_path / "root" / "many").mkdir(parents=True)
    for quality in range(40, 100):
        make_scene(0).save(tmp_path / "root" / "many" / f"{quality}.jpg", quality=quality)
    filter_directory = save_scenes(tmp_path / "root" / "few", [1, 2])[0].parent
    make_scene(0).crop((40, 30, 280, 210)).save(filter_directory / "crop.jpg")
    library.index(tmp_path / "root")
    matches = library.search(make_scene(0), under=filter_directory)
    assert (len(matches), matches[0].path, matches[0].verdict) == (3, str(filter_directory / "crop.jpg"), "copy")
    with pytest.raises(eigenlens.LibraryError, match="no directory"):
        library.search(make_scene(0), under=tmp_path / "typo")


@pytest.mark.slow
def test_ivf_index_returns_k_matches_with_low_nprobe(library, tmp_path, monkeypatch):
    monkeypatch.setattr("eigenlens.features.base.MAX_EXACT_SEARCH_SIZE", 0)
    monkeypatch.setattr("eigenlens.search.ranking.GLOBAL_NPROBE", 2)
    paths = save_noise_images(tmp_path / "many", range(300))
    library.index(tmp_path / "many")
    assert len(library.search(Image.open(paths[7]), k=300)) == 300


@pytest.mark.slow
def test_pixels_ranking_equals_sklearn_pca(library, tmp_path):
    paths = save_noise_images(tmp_path / "many", range(150))
    library.index(tmp_path / "many", features="pixels")
    descriptors = library.read_components().describe_previews(
        [library.read_preview(library.id_of(path)) for path in paths]
    )
    projections = sklearn.decomposition.PCA(128, svd_solver="full").fit_transform(descriptors)
    for query_index in range(0, 150, 30):
        expected = np.argsort(np.linalg.norm(projections - projections[query_index], axis=1))[:4]
        assert [match.path for match in library.search(paths[query_index], 4)] == [
            str(paths[neighbor_index]) for neighbor_index in expected
        ]


@pytest.mark.slow
def test_search_many_equals_repeated_search(indexed, photos):
    paths = [*sorted(photos.iterdir()) * 9, photos / "absent.jpg"]
    *results, (_, error) = indexed.search_many(paths, 3)
    assert results == [(str(path), indexed.search(path, 3)) for path in paths[:-1]]
    assert isinstance(error, eigenlens.ImageError)


@pytest.mark.slow
def test_refit_needs_no_originals(indexed, photos, tmp_path):
    expected_matches = indexed.search(make_scene(50))
    photos.rename(tmp_path / "away")
    indexed.refit()
    assert indexed.search(make_scene(50)) == expected_matches


@pytest.mark.slow
def test_export_contains_the_basis_that_reproduces_its_vectors(indexed, photos, tmp_path):
    assert indexed.export(tmp_path / "out.npz") == 6
    exported = np.load(tmp_path / "out.npz", allow_pickle=False)
    assert list(exported["paths"]) == sorted(map(str, photos.iterdir()))
    descriptors = indexed.read_components().describe_previews(
        [indexed.read_preview(int(image_id)) for image_id in exported["ids"]]
    )
    projections = (
        (descriptors - exported["mean"]) @ exported["components"].T / exported["variances"] ** (exported["whiten"] / 2)
    )
    assert np.allclose(projections / np.linalg.norm(projections, axis=1, keepdims=True), exported["vectors"], atol=0.01)
    with pytest.raises(eigenlens.EigenlensError, match="exists"):
        indexed.export(tmp_path / "out.npz")


@pytest.mark.slow
def test_original_replaced_by_a_symlink_is_not_returned(indexed, photos):
    image_id = indexed.id_of(photos / "0.jpg")
    (photos / "0.jpg").unlink()
    (photos / "0.jpg").symlink_to(photos / "1.jpg")
    with pytest.raises(eigenlens.LibraryError, match="changed"):
        indexed.original(image_id)


@pytest.mark.slow
def test_non_utf8_and_special_characters_work_in_image_and_library_paths(tmp_path):
    directory = tmp_path / os.fsdecode(b"caf\xe9 ?%41#\n")
    path = save_scenes(directory / "photos", [0])[0]
    with eigenlens.open(directory / "library") as library:
        library.index(path.parent)
        assert library.search(make_scene(0), under=path.parent)[0].path == str(path)
        assert library.path.stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_script_needs_no_main_guard(photos):
    script = photos.parent / "script.py"
    script.write_text("import eigenlens\nprint(eigenlens.open('photos.lens').index('photos').added)")
    process = subprocess.run([sys.executable, script], cwd=photos.parent, capture_output=True, text=True, check=True)
    assert (process.stdout, process.stderr) == ("6\n", "")


@given(st.sets(st.integers(1, 40)), st.booleans())
def test_id_selector_admits_exactly_its_images(selected_ids, inverted):
    vectors = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
    index = VectorIndex.from_codebook(train_codebook(vectors, IndexLayout(1), is_unit=False))
    index.add_with_ids(vectors, np.arange(1, 41) << GEOMETRY_BITS | np.tile([0, (1 << GEOMETRY_BITS) - 1], 20))
    selection = ImageSelector(np.array(sorted(selected_ids), np.int64), is_inverted=inverted)
    result_ids = set(search_indexes([index], vectors[:1], 40, nprobe=1, selector=selection).image_ids[0].tolist()) - {
        -1
    }
    assert result_ids == (set(range(1, 41)) - selected_ids if inverted else selected_ids)


def test_two_level_ivf_agrees_with_brute_force():
    vectors = np.random.default_rng(0).normal(size=(9000, 16)).astype(np.float32)
    indexes = [VectorIndex.from_codebook(train_codebook(vectors, IndexLayout(1200, 8), is_unit=True)) for _ in range(2)]
    for offset, index in enumerate(indexes):
        index.add_with_ids(vectors[offset::2].copy(), np.arange(offset, 9000, 2) << GEOMETRY_BITS)
    assert (search_indexes(indexes, vectors[:200], 1, nprobe=4, selector=None).image_ids[:, 0] == np.arange(200)).all()


@pytest.mark.parametrize("initial_count", [0, 5, 32, 384, 768])  # 384 entries make FAISS's own merge overrun its buffer
def test_merge_and_remove_equal_a_directly_built_index(initial_count):
    vectors = np.random.default_rng(0).normal(size=(1000, 48)).astype(np.float32)
    codebook = train_codebook(vectors, IndexLayout(1, 12), is_unit=True)

    def build_index(ids):
        index = VectorIndex.from_codebook(codebook)
        index.add_with_ids(vectors[ids], ids << GEOMETRY_BITS)
        return index

    def search_index(index):
        return search_indexes([index], vectors, 1, nprobe=1, selector=None).image_ids.tolist()

    merged = build_index(np.arange(initial_count))
    merged.merge_from(build_index(np.arange(initial_count, 1000)))
    assert (len(merged), search_index(merged)) == (1000, [[image_id] for image_id in range(1000)])
    merged.remove_images(ImageSelector(np.arange(0, 1000, 2)))
    assert (len(merged), search_index(merged)[1::2]) == (500, search_index(build_index(np.arange(1, 1000, 2)))[1::2])


@pytest.mark.slow
def test_verdict_filter_returns_all_matches_with_those_verdicts(library, photos, cli):
    for number in range(12):
        make_scene(1).resize((300 - 8 * number, 225 - 6 * number)).save(photos / f"copy {number}.jpg")
    for second in (1, 2):
        frame = add_sensor_noise(make_scene(1), second)
        frame.paste(make_scene(9, (50, 70)), (70 * second, 90))
        frame.save(photos / f"shot {second}.jpg", quality=90, exif=build_exif(f"2020:05:01 12:00:0{second}"))
    library.index(photos)
    query = encode_image(add_sensor_noise(make_scene(1), 0), quality=90, exif=build_exif())
    all_matches = library.search(query, 100)
    assert [match.verdict for match in all_matches] == ["copy"] * 13 + ["view"] * 2 + ["similar"] * 5
    assert [match.score for match in all_matches] == sorted((match.score for match in all_matches), reverse=True)
    assert library.search(query, verdict="copy,view") == all_matches[:15]
    assert library.search(query, 1, verdict=["view"]) == all_matches[13:14]
    assert library.search(query, 3, verdict=["similar"]) == all_matches[15:18]
    (result,) = cli("search", photos / "1.jpg", "--verdict", "same", "--json", "--library", library.path).objects
    assert [match["path"] for match in result["matches"]] == [str(photos / "1.jpg")]
    assert "same, copy, view, similar" in cli("search", photos / "1.jpg", "--verdict", "near", status=2).stderr
    client = eigenlens.create_app(library).test_client()
    response = client.post("/api/search?verdict=copy,view", data={"image": (io.BytesIO(query), "query.jpg")})
    assert [match["id"] for match in response.json["matches"]] == [match.id for match in all_matches[:15]]
    page = client.post("/search", data={"image": (io.BytesIO(query), "query.jpg")}).text
    assert "13 copies found" in page and page.count(">Other view<") == 2


@pytest.mark.slow
def test_multiprocessing_pool_worker_can_index(photos, tmp_path):
    script = tmp_path / "pooled.py"
    script.write_text(
        "import eigenlens, multiprocessing\n"
        "def index_directory(path):\n    with eigenlens.open('pooled.lens') as library:\n"
        "        return library.index(path).added\n"
        "if __name__ == '__main__':\n    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(pool.map(index_directory, ['photos']))"
    )
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (process.stdout, "Traceback" in process.stderr) == ("[6]\n", False)
