"""Text search. The model is tiny and random, so the expected ranking is that of exact cosines."""

import json

import numpy as np
import pytest
from libraries import execute_sql
from PIL import Image
from synthetic_images import make_scene, save_scenes

import eigenlens
from eigenlens.features.inference.encoder import ImageEncoder
from eigenlens.features.inference.text import TextEncoder
from eigenlens.features.inference.weights import find_weights
from eigenlens.indexer import backfill

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def indexed_library(models, tmp_path_factory):
    root = tmp_path_factory.mktemp("indexed_library")
    paths = save_scenes(root / "photos" / "a", range(8)) + save_scenes(root / "photos" / "b", range(8, 12))
    with eigenlens.open(root / "library") as library:
        library.index(root / "photos", features="words", model=str(models / "siglip"), device="cpu")
        yield library, paths


def test_text_ranking_matches_cosines_on_every_interface(indexed_library, models, cli):
    library, paths = indexed_library
    embeddings = ImageEncoder(models / "siglip", device="cpu").embed_images(map(Image.open, paths))
    cosines = embeddings @ TextEncoder(find_weights(str(models / "siglip"))).embed_text("a red car")
    expected = [str(paths[index]) for index in np.argsort(-cosines)]
    matches = library.search_text("A red  car", 12)
    assert [match.path for match in matches][:4] == expected[:4] and {match.verdict for match in matches} == {"similar"}
    (line,) = cli("search", "--text", "a red car", "-k", 12, "--json", "--library", library.path).objects
    response = eigenlens.create_app(library).test_client().get("/api/search?text=a+red+car&k=12").json
    assert line["matches"] == response["matches"] == json.loads(json.dumps([match.to_dict() for match in matches]))
    assert response["coverage"] == {"done": 12, "pictures": 12}
    filtered_matches = library.search_text("a red car", under=paths[-1].parent)
    assert [match.path for match in filtered_matches] == [match.path for match in matches if "/b/" in match.path]


def test_text_reranks_similar_images_but_not_copies(indexed_library):
    library, _ = indexed_library
    query = make_scene(3).crop((20, 15, 300, 220))
    image_only, first, second = (
        library.search(query, 12, text=text) for text in (None, "a red car", "the lazy dog jumps")
    )
    assert image_only[0] == first[0] == second[0] and first[0].verdict == "copy"
    assert [match.id for match in first] != [match.id for match in second]


def test_unmatched_text_is_reported(indexed_library, cli, monkeypatch):
    library, _ = indexed_library
    for logit, matched in ((99, False), (-99, True)):
        monkeypatch.setattr("eigenlens.features.words._MATCH_LOGIT", logit)
        result = cli("search", "--text", "a red car", "--json", "--library", library.path)
        assert (result.objects[0]["matched"], "Nothing matches" in result.stderr) == (matched, not matched)
        page = eigenlens.create_app(library).test_client().get("/search?text=<i>car").text
        assert ("Nothing matches" in page, page.count('class="card '), "<i>car" in page) == (
            not matched,
            12 if matched else 6,
            False,
        )


@pytest.mark.parametrize("text", ["", "  ", "x" * 1001, 7])
def test_invalid_text_is_rejected(indexed_library, text):
    with pytest.raises(eigenlens.EigenlensError, match="a text of"):
        indexed_library[0].search_text(text)


def test_surrogates_nul_and_emoji_are_accepted(indexed_library):
    assert len(indexed_library[0].search_text("caf\udce9 写真 \0 🙂", 3)) == 3


def test_errors_suggest_the_text_search_options(cli, tmp_path):
    cli("index", save_scenes(tmp_path / "photos", [0])[0])
    assert "--features words" in cli("search", "--text", "a car", status=1).stderr
    assert "--text 'a red car'" in cli("search", "a red car", status=1).stderr
    assert "--text" not in cli("search", "absent.jpg", status=1).stderr


def test_paused_backfill_is_searchable_and_keeps_neural_embeddings(models, tmp_path, monkeypatch):
    monkeypatch.setattr(backfill, "EMBEDDING_COMMIT_SIZE", 4)
    save_scenes(tmp_path / "photos", range(10))
    with eigenlens.open(tmp_path / "library", device="cpu") as library:
        library.index(tmp_path / "photos", model=str(models / "dinov2"))
        neural_rows = execute_sql(library, "SELECT * FROM embeddings")

        def pause_after_first_step(progress):
            if progress.stage == "Running the model" and progress.done:
                library.models_paused.set()

        library.index(features="words", model=str(models / "siglip"), progress=pause_after_first_step)
        assert (
            library.word_coverage().done,
            len(library.search_text("a car")),
            len(library.search(make_scene(20))),
        ) == (
            4,
            4,
            10,
        )
        library.models_paused.clear()
        library.index()
        status = library.status()
        assert (status.features, list(status.models), len(library.search_text("a car"))) == (
            "words",
            ["neural", "words"],
            10,
        )
        assert execute_sql(library, "SELECT * FROM embeddings WHERE space = 'neural'") == neural_rows
        assert {"neural", "words"} < {basis.space for basis in status.bases} and library.check().repaired == ()
