"""Decisions and the undo history belong to the library, so each app here stands for another server process."""

import re
import shutil

import pytest
from libraries import wait_until
from synthetic_images import make_scene

from eigenlens.storage.lock import acquire_writer_lock

pytestmark = pytest.mark.slow


@pytest.fixture
def start_client(make_app, small_library):
    """Return a function that starts an app. `backup/2 copy.jpg` is an exact copy, and `small.jpg` a derived one."""
    (small_library.root / "backup").mkdir()
    shutil.copyfile(small_library.root / "2.jpg", small_library.root / "backup/2 copy.jpg")
    small_library.library.index()
    small_library.library.duplicates()
    return lambda: make_app(small_library.library).test_client()


def get_duplicates(client):
    return wait_until(lambda: (result := client.get("/api/duplicates").json)["complete"] and result)


def post_tidy(client, **fields):
    get_duplicates(client)
    return client.post("/api/tidy", json=fields).json


@pytest.mark.parametrize("field", ["file", "folder"])
def test_choice_applies_to_running_and_restarted_servers(start_client, small_library, field):
    client, running_client, chosen_path = start_client(), start_client(), small_library.root / "backup/2 copy.jpg"
    outdated_key = get_duplicates(running_client)["key"]
    directory_id = next(
        directory.id for directory in small_library.library.list_directories() if directory.path.endswith("backup")
    )
    value = get_duplicates(client)["file_keys"][str(chosen_path)] if field == "file" else directory_id
    with acquire_writer_lock(small_library.library.path, print, wait=False):
        assert client.post("/api/duplicates/keep", json={field: value}).status_code == 200
    assert running_client.post("/api/tidy", json={"yes": True, "key": outdated_key}).status_code == 409
    assert [move["from"] for move in post_tidy(start_client(), yes=True)["moves"]] == [
        str(small_library.root / "2.jpg")
    ]
    assert chosen_path.exists()


def test_any_server_undoes_the_latest_action(start_client, small_library):
    clients = start_client(), start_client()
    post_tidy(clients[0], yes=True)
    post_tidy(clients[1], yes=True, derived=True)
    restored_paths = [[move["to"] for move in post_tidy(client, undo="last")["moves"]] for client in clients]
    assert restored_paths == [[str(small_library.root / "small.jpg")], [str(small_library.root / "backup/2 copy.jpg")]]
    assert "Undo the last move" not in clients[0].get("/duplicates").text


def test_undo_stays_available_while_the_root_is_offline(start_client, small_library):
    post_tidy(client := start_client(), yes=True)
    detached_root = small_library.root.rename(small_library.root.with_name("detached"))
    page = client.post("/duplicates/tidy?page=1", data={"undo": "last"}).text
    assert "its drive is offline" in page and "Undo the last move" in page
    detached_root.rename(small_library.root)
    assert len(post_tidy(client, undo="last")["moves"]) == 1


def test_a_page_moves_only_the_derived_copies_that_it_names(start_client, small_library):
    make_scene(1, (480, 360)).resize((240, 180)).save(small_library.root / "tiny.jpg", quality=80)
    small_library.library.index()
    result = get_duplicates(client := start_client())
    request, url = {"yes": "true", "key": result["key"]}, "/duplicates/tidy?page=1"
    shown_key = result["file_keys"][str(small_library.root / "small.jpg")]
    assert str(small_library.root / "tiny.jpg") in result["groups"][-1]["copies"] + result["groups"][0]["copies"]
    assert client.post(url, data=request | {"derived": "true"}).status_code == 400
    assert client.post(url, data={"yes": "true", "shown": shown_key}).status_code == 400
    assert "Moved 2 files." in client.post(url, data=request | {"shown": shown_key}).text
    assert ((small_library.root / "small.jpg").exists(), (small_library.root / "tiny.jpg").exists()) == (False, True)


def test_a_group_button_names_only_the_cards_on_the_page(start_client, small_library):
    for number in range(13):
        shutil.copyfile(small_library.root / "small.jpg", small_library.root / f"small-{number}.jpg")
    small_library.library.index()
    get_duplicates(client := start_client())
    page = client.get("/duplicates").text
    assert len(re.findall('name="shown"', page)) == page.count(">Derived copy<") == 12


def test_the_page_names_an_only_copy_instead_of_advising_deletion(start_client, small_library):
    post_tidy(client := start_client(), yes=True)
    assert "delete that folder" in client.get("/duplicates").text
    (small_library.root / "2.jpg").unlink()
    page = client.get("/duplicates").text
    assert "delete that folder" not in page and ".eigenlens-holding/backup/2 copy.jpg" in page
