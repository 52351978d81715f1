"""Groups of duplicates, their roles, and the file to keep."""

import os
from random import Random

import pillow_heif
import pytest
from libraries import execute_sql, start_command
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from synthetic_images import add_sensor_noise, build_exif, decode_to_rgb, encode_image, load_sample, make_scene

from eigenlens import compare
from eigenlens.search.duplicates import component_grouping, links, relation

pytestmark = pytest.mark.slow

SIZE = (480, 360)
EDITS = {
    "bordered": lambda image: ImageOps.expand(image, 40, "white"),
    "cropped": lambda image: image.crop((30, 20, 420, 280)),
    "grey": lambda image: image.convert("L"),
    "mirrored": ImageOps.mirror,
    "tilted": lambda image: image.rotate(10, 3),
    "toned": lambda image: ImageEnhance.Contrast(image).enhance(1.2),
    "enlarged": lambda image: ImageOps.scale(image, 1.5),
}


@pytest.mark.slow
def test_roles_agree_with_compare(archive):
    photo = load_sample("chelsea")
    archive.save("inflated.png", decode_to_rgb(source := encode_image(photo, quality=88, exif=build_exif())))
    original = archive.save("original.jpg", source)
    archive.save("small.jpg", decode_to_rgb(source).reduce(2))
    archive.save("later.jpg", add_sensor_noise(photo, 1), exif=build_exif("2020:05:01 12:00:01"))
    archive.save("other.jpg", make_scene(1))
    for name, edit in EDITS.items():
        archive.save(f"{name}.jpg", edit(decode_to_rgb(source)))
    roles = {"inflated.png": "copy", "small.jpg": "copy", "later.jpg": "shot"} | {
        f"{name}.jpg": "version" for name in EDITS
    }
    assert archive.groups() == {"original.jpg": roles}
    assert all(compare(archive.folder / name, original).verdict != "similar" for name in roles)


@pytest.mark.slow
def test_source_is_kept_over_older_enlargement(archive):
    photo = decode_to_rgb(source := encode_image(load_sample("coffee")))
    archive.save("large.jpg", ImageOps.scale(photo, 1.5))
    archive.save("photo.jpg", source)
    assert archive.groups() == {"photo.jpg": {"large.jpg": "version"}}


@pytest.mark.slow
def test_each_burst_frame_has_its_own_group(archive):
    for second in range(3):
        frame = add_sensor_noise(make_scene(1, SIZE), second)
        frame.paste(make_scene(2, (60, 80)), (100 + 70 * second, 150))
        path = archive.save(f"{second}.jpg", frame, exif=build_exif(f"2020:05:01 12:00:0{second}"))
        archive.save(f"{second} small.jpg", Image.open(path).reduce(2), exif=b"")
    assert archive.groups() == {f"{n}.jpg": {f"{n} small.jpg": "copy"} for n in range(3)}


def test_equal_files_rank_by_preference_then_name_then_age(archive):
    data = encode_image(make_scene(1))
    for name in ("Copy of a.jpg", "a (1).jpg", "old/a.jpg", "a.jpg", "best/a copy.jpg"):
        archive.save(name, data)
    archive.save("padded.jpg", data + bytes(9))
    assert [(keep, set(roles.values())) for keep, roles in archive.groups().items()] == [("old/a.jpg", {"copy"})]
    assert list(archive.groups(prefer=archive.folder / "best")) == ["best/a copy.jpg"]
    assert list(archive.groups(keep=archive.folder / "padded.jpg")) == ["padded.jpg"]


def test_choosing_worse_file_never_lists_source_as_copy(archive):
    archive.save("photo.jpg", make_scene(1, SIZE))
    small = archive.save("web/small.jpg", make_scene(1, SIZE).reduce(2))
    assert archive.groups(prefer=small.parent) == {"photo.jpg": {"web/small.jpg": "copy"}}
    assert archive.groups(keep=small) == {"web/small.jpg": {"photo.jpg": "version"}}


@pytest.mark.slow
@pytest.mark.parametrize(
    "sidecar_name", ["a.xmp", "A.JPG.xmp", "a.MOV", "a.AAE", "a.CR3", "a.jpg.json", "a.jpg.supplemental-metad.json"]
)
def test_file_with_sidecar_is_never_a_copy(archive, sidecar_name):
    for name in ("plain/a.jpg", "first/a.jpg", "second/a.jpg"):
        archive.save(name, encode_image(make_scene(1)))
    for directory in ("first", "second"):
        archive.save(f"{directory}/{sidecar_name}", b"stand-in")
    assert archive.groups() == {"first/a.jpg": {"plain/a.jpg": "copy", "second/a.jpg": "version"}}


@pytest.mark.slow
@pytest.mark.parametrize(
    "directory_name", ["My.photoslibrary/originals", "Cat Previews.lrdata/0", "$Recycle.Bin/S-1", "Trash/files"]
)
def test_packages_and_recycle_bins_are_excluded(archive, directory_name):
    archive.save(f"{directory_name}/a.jpg", make_scene(1, SIZE))
    archive.save(f"{directory_name}/small.jpg", make_scene(1, SIZE).reduce(3))
    archive.save("a.jpg", make_scene(1, SIZE))
    assert archive.groups() == {}


@pytest.mark.slow
@pytest.mark.parametrize("change", ["deleted", "overwritten", "linked"])
def test_keep_changed_since_indexing_is_excluded(archive, library, change):
    keep, identical_path = (archive.save(name, make_scene(1, SIZE)) for name in ("a.jpg", "b.jpg"))
    archive.save("small.jpg", make_scene(1, SIZE).reduce(2))
    assert archive.groups() == {"a.jpg": {"b.jpg": "copy", "small.jpg": "copy"}}
    before = keep.stat()
    if change == "overwritten":  # with its size and time as they were
        keep.write_bytes(bytes(before.st_size))
        os.utime(keep, ns=(before.st_atime_ns, before.st_mtime_ns))
    else:
        keep.unlink()
    if change == "linked":
        keep.symlink_to(identical_path)
    assert archive.groups(index=False) == {"b.jpg": {"small.jpg": "copy"}}
    assert [problem.path for problem in library.duplicates().skipped] == [str(keep)] * (change != "linked")


@pytest.mark.slow
def test_file_with_damaged_main_image_is_not_grouped(archive):
    pillow_heif.register_heif_opener()
    photo = load_sample("astronaut")
    data = bytearray(encode_image(photo, "HEIF", thumbnails=[320]))
    start = data.index(b"mdat") + 4
    data[start : start + 2000] = b"\xff" * 2000
    archive.save("damaged.heic", bytes(data))
    archive.save("sound.jpg", photo.reduce(2))
    assert archive.groups() == {}


def test_offline_directory_is_reported_and_searched_when_online(archive, library, cli):
    archive.save("a.jpg", make_scene(1, SIZE))
    archive.save("small.jpg", make_scene(1, SIZE).reduce(2))
    library.index(archive.folder)
    offline_path = archive.folder.rename(archive.folder.with_name("offline"))
    groups = library.duplicates()
    assert (groups, [problem.path for problem in groups.offline], groups.skipped) == ([], [str(archive.folder)], ())
    assert f"Offline: {archive.folder}" in cli("duplicates", "--library", library.path).stderr
    offline_path.rename(archive.folder)
    assert archive.groups(index=False) == {"a.jpg": {"small.jpg": "copy"}}


def draw_logo(seed):
    rng, mask = Random(seed), Image.new("L", (384, 384))
    ImageDraw.Draw(mask).polygon([(rng.randint(20, 360), rng.randint(20, 270)) for _ in range(9)], fill=255)
    ImageDraw.Draw(mask).text((30, 300), f"logo {rng.random():.4f}", fill=255, font_size=50)
    return Image.merge("LA", (Image.new("L", mask.size, 255), mask))


@pytest.mark.slow
def test_white_graphic_on_transparency_is_grouped(archive):
    for seed in range(2):
        archive.save(f"{seed}.png", draw_logo(seed))
        archive.save(f"{seed} small.png", draw_logo(seed).reduce(2))
    assert archive.groups() == {f"{seed}.png": {f"{seed} small.png": "copy"} for seed in range(2)}


@pytest.mark.slow
def test_collage_does_not_merge_groups(archive, edits):
    archive.save(
        "collage.jpg", edits.build_collage(make_scene(1, SIZE), Random(0), [make_scene(n, SIZE) for n in (2, 3, 4)])
    )
    for seed in (1, 2, 3):
        archive.save(f"{seed}.jpg", make_scene(seed, SIZE))
    assert all(set(roles) <= {"collage.jpg"} for roles in archive.groups().values())


@pytest.mark.slow
@pytest.mark.parametrize("max_thorough_count", [0, 99])
def test_large_group_is_not_split_by_workers(archive, monkeypatch, max_thorough_count):
    for module in (links, component_grouping):
        monkeypatch.setattr(module, "MIN_PARALLEL_ITEM_COUNT", 0)
    monkeypatch.setattr(links, "MAX_THOROUGH_IMAGE_COUNT", max_thorough_count)
    roles = {f"small{n}.jpg": "copy" for n in range(20)} | {f"crop{n}.jpg": "version" for n in range(6)}
    for n, name in enumerate(roles):
        whole = make_scene(1, SIZE)
        archive.save(name, whole.resize((320 - 4 * n, 240 - 3 * n)) if n < 20 else whole.crop((n, 2 * n, 440, 330)))
    archive.save("whole.png", make_scene(1, SIZE))
    assert archive.groups() == {"whole.png": roles}


def test_equal_blank_files_are_copies_and_count_as_spare_bytes(archive, library):
    blank, identical_path = (archive.save(name, Image.new("L", SIZE)) for name in ("blank.jpg", "twin.jpg"))
    archive.save("dark.jpg", Image.new("L", SIZE, 9))
    assert archive.groups() == {"blank.jpg": {"twin.jpg": "copy"}}
    (group,) = library.duplicates()
    assert (group.copy_ids, group.spare_bytes) == ((library.id_of(blank),), identical_path.stat().st_size)


@pytest.mark.slow
def test_second_run_compares_only_new_files(archive, library, monkeypatch):
    for seed in range(3):
        archive.save(f"{seed}.jpg", make_scene(seed, SIZE))
    archive.save("0 small.jpg", make_scene(0, SIZE).reduce(2))
    archive.groups()
    compared, steps = [], []
    monkeypatch.setattr(relation, "compare", lambda *pair: compared.append(pair) or compare(*pair))
    new = archive.save("1 small.jpg", make_scene(1, SIZE).reduce(2))
    assert archive.groups(progress=steps.append) == {f"{n}.jpg": {f"{n} small.jpg": "copy"} for n in range(2)}
    assert [pair[0] for pair in compared] == [new.read_bytes()]
    totals = {step.stage: step.total for step in steps}
    assert (totals["Looking for copies"], totals["Checking files"], totals["Comparing originals"]) == (1, 2, 1)


@pytest.mark.slow
def test_cache_tolerates_damage_and_read_only_and_erases_forgotten(archive, library, monkeypatch):
    archive.save("a.jpg", make_scene(1, SIZE))
    small = archive.save("small.jpg", make_scene(1, SIZE).reduce(2))
    expected, cache = archive.groups(), library.path / "duplicates.sqlite"
    cache.write_bytes(b"damaged" * 999)
    assert archive.groups() == archive.groups() == expected != {}
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
        assert archive.groups(index=False) == expected
    digest = bytes.fromhex(library.details(library.id_of(small)).digest)
    assert digest in cache.read_bytes()
    library.forget(small)
    assert digest not in cache.read_bytes()


@pytest.mark.slow
def test_excluded_pairs_are_listed_undone_and_survive_refit(archive, library, cli):
    paths = [archive.save(f"{factor}.jpg", make_scene(1, SIZE).reduce(factor)) for factor in (1, 2, 3)]
    all_groups = archive.groups()
    cli("duplicates", "--different", paths[1], paths[2], "--library", library.path)
    library.refit()
    assert archive.groups() == {"1.jpg": {"2.jpg": "copy"}}
    (pair,) = cli("duplicates", "--list-different", "--json", "--library", library.path).objects
    assert set(pair.values()) == set(map(str, paths[1:]))
    cli("duplicates", "--undo-different", paths[2], paths[1], "--library", library.path)
    assert (archive.groups(), library.marked_different()) == (all_groups, [])


@pytest.mark.slow
def test_excluding_pair_does_not_wait_for_writer_lock(archive, library):
    paths = [archive.save(f"{factor}.jpg", make_scene(1, SIZE).reduce(factor)) for factor in (1, 2)]
    assert archive.groups()
    version, outputs = library.get_version(), []

    def while_writing(progress):
        if not outputs:
            outputs.append(
                start_command("duplicates", "--different", *paths, "--library", library.path).communicate(timeout=120)
            )

    library.index(progress=while_writing)
    assert outputs[0][0] == "" and "Waiting" not in outputs[0][1]
    assert (len(execute_sql(library, "SELECT * FROM different")), list(library.path.glob("*.mark"))) == (1, [])
    assert library.get_version() == version


@pytest.mark.slow
def test_pixels_library_groups_only_whole_copies(archive, library):
    assert library.duplicates() == []
    for seed in range(5):
        archive.save(f"{seed}.jpg", make_scene(seed))
    archive.save("half.jpg", make_scene(3).reduce(2))
    library.index(archive.folder, features="pixels")
    assert archive.groups() == {"3.jpg": {"half.jpg": "copy"}}
    archive.save("crop.jpg", make_scene(1).crop((100, 60, 320, 240)))
    assert len(archive.groups()) == 1
    library.index(features="visual")
    assert archive.groups()["1.jpg"] == {"crop.jpg": "version"}
