"""Copy search in a real library."""

from pathlib import Path
from random import Random

import pytest
import skimage.data
from PIL import Image, ImageFilter, ImageOps
from synthetic_images import encode_image, load_sample, make_scene, save_scenes

import eigenlens
from eigenlens.search.verification.pyramid import PreviewPyramid


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Sixty scenes, and fifty different crops of one more."""
    directory, rng = tmp_path_factory.mktemp("pictures"), Random(0)
    save_scenes(directory / "scenes", range(60))
    (directory / "crops").mkdir()
    original = make_scene(100)
    for number in range(50):
        box = rng.randint(0, 60), rng.randint(0, 45), rng.randint(260, 320), rng.randint(195, 240)
        original.crop(box).save(directory / "crops" / f"{number}.jpg")
    with eigenlens.open(tmp_path_factory.mktemp("library")) as opened:
        opened.index(directory)
        yield opened


def get_copy_paths(matches):
    return [Path(match.path) for match in matches if match.verdict == "copy"]


@pytest.mark.slow
def test_chained_edits_match_only_their_original(library, edits):
    for seed in range(8):
        query = ImageOps.mirror(make_scene(seed).crop((30, 20, 300, 225))).rotate(9)
        query = edits.add_news_banner(edits.apply_photo_filter(query, Random(seed), []), Random(seed))
        assert [path.name for path in get_copy_paths(library.search(encode_image(query)))] == [f"{seed}.jpg"]


def test_collage_matches_each_source_in_its_quadrant(library, edits):
    matches = library.search(
        edits.build_collage(make_scene(1), Random(0), [make_scene(2), make_scene(3), make_scene(4)])
    )
    assert sorted(path.name for path in get_copy_paths(matches)) == ["1.jpg", "2.jpg", "3.jpg", "4.jpg"]
    centers = [
        [round(sum(axis) / len(axis)) for axis in zip(*match.query_region, strict=True)] for match in matches[:4]
    ]
    assert sorted(centers) == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_search_finds_all_fifty_copies(library):
    copy_paths = get_copy_paths(library.search(make_scene(100).rotate(30, expand=True), k=60))
    assert [path.parent.name for path in copy_paths] == ["crops"] * 50
    assert len(get_copy_paths(library.search(make_scene(100), k=5))) == 5


@pytest.mark.slow
def test_unindexed_images_have_no_copies(library):
    assert [path for seed in range(200, 230) for path in get_copy_paths(library.search(make_scene(seed)))] == []


@pytest.mark.slow
def test_offline_original_prevents_verifying_document_but_not_photo(tmp_path, edits):
    (photo,) = save_scenes(tmp_path / "files", [1])
    page = edits.draw_page(3, 1)
    page.save(tmp_path / "files" / "page.png")
    with eigenlens.open(tmp_path / "library") as library:
        library.index(tmp_path / "files")
        assert library.search(encode_image(page))[0].verdict == "copy"
        (tmp_path / "files").rename(tmp_path / "away")
        best = library.search(encode_image(page))[0]
        assert (Path(best.path).name, best.verdict) == ("page.png", "similar")
        assert get_copy_paths(library.search(make_scene(1).reduce(2))) == [photo]


@pytest.mark.slow
def test_search_finds_small_crops(library):
    copy_paths = [get_copy_paths(library.search(make_scene(seed).crop((100, 70, 225, 165)))) for seed in range(20, 40)]
    assert sum([path.stem for path in paths] == [str(seed)] for seed, paths in enumerate(copy_paths, 20)) >= 17


@pytest.mark.slow
def test_logo_query_often_finds_containing_photo(tmp_path):
    paths = save_scenes(tmp_path / "files", range(100))
    photos = [load_sample(name) for name in ("astronaut", "chelsea", "coffee", "camera")]
    logos = [photo.crop((left, 100, left + 130, 230)) for photo in photos for left in (40, 170, 300)]
    for path, logo in zip(paths, logos, strict=False):
        photo = Image.open(path).filter(ImageFilter.GaussianBlur(3))
        photo.paste(logo.resize((80, 80)), (200, 130))
        photo.save(path, quality=90)
    with eigenlens.open(tmp_path / "library") as library:
        library.index(tmp_path / "files")
        assert (
            sum(get_copy_paths(library.search(logo)) == [path] for path, logo in zip(paths, logos, strict=False)) >= 5
        )


@pytest.mark.slow
def test_search_ranks_copies_before_views_and_agrees_with_compare(tmp_path):
    left, right, _ = (Image.fromarray(view) for view in skimage.data.stereo_motorcycle())
    save_scenes(tmp_path / "files", range(5))
    left.crop((40, 30, 600, 450)).save(tmp_path / "files" / "copy.jpg")
    right.save(tmp_path / "files" / "view.jpg")
    with eigenlens.open(tmp_path / "library") as library:
        library.index(tmp_path / "files")
        matches = library.search(left, k=4)
    assert [match.verdict for match in matches] == ["copy", "view", "similar", "similar"]
    assert matches[0].score >= 0.7 > matches[1].score >= 0.6 >= matches[2].score
    compared = [eigenlens.compare(left, match.path) for match in matches]
    assert [match.verdict for match in compared] == [match.verdict for match in matches]
    assert compared[0].score == pytest.approx(matches[0].score, abs=0.003)


@pytest.mark.slow
def test_originals_are_not_decoded_when_previews_are_conclusive(library, monkeypatch):
    opened, original = [], PreviewPyramid.load_at_density
    monkeypatch.setattr(
        PreviewPyramid, "load_at_density", lambda view, density: opened.append(view) or original(view, density)
    )
    assert all(get_copy_paths(library.search(encode_image(make_scene(seed), quality=60))) for seed in range(20))
    assert len(opened) <= 5
