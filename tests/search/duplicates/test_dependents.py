"""Files that links, documents and labels depend on, and files that several paths lead to."""

import os
import tracemalloc

import pytest
from synthetic_images import encode_image, make_scene

from eigenlens.search.duplicates import file_verification, references, referrer_scan
from eigenlens.search.duplicates.dependents import DependentIndex

JPEG = encode_image(make_scene(1))


def list_protected(archive, *names):
    paths = [str(archive.save(name, JPEG)) for name in names]
    index = DependentIndex([str(archive.folder)], paths)
    return [name for name, path in zip(names, paths, strict=True) if index.find_dependent(path)]


@pytest.mark.parametrize(
    ("document", "text", "name"),
    [
        ("site/a.html", '<img src="img/b.jpg">', "site/img/b.jpg"),
        ("site/a.html", "<IMG SRC=./img/B.JPG?v=2#top>", "site/img/b.jpg"),
        ("site/posts/a.html", "<a href='../img/b.jpg'>", "site/img/b.jpg"),
        ("site/posts/a.html", r'<img src="..\img\b.jpg">', "site/img/b.jpg"),
        ("site/posts/a.html", '<img src="/b.jpg">', "site/b.jpg"),
        ("site/posts/a.html", '<base href="/img/"><img src="b.jpg">', "site/img/b.jpg"),
        ("site/a.html", '<meta content="https://example.org/img/b.jpg">', "site/img/b.jpg"),
        ("site/a.html", '<img srcset="img/a.jpg 1x,img/b.jpg 2x">', "site/img/b.jpg"),
        ("site/a.html", '<p style="background:url(&quot;img/b.jpg&quot;)">', "site/img/b.jpg"),
        ("site/a.html", '<img src="my%20img/caf%C3%A9%20&amp;%20bar.jpg">', "site/my img/cafe\u0301 & bar.jpg"),
        ("site/css/a.css", "p{background:url(../b.jpg)}", "site/b.jpg"),
        ("site/content/a.md", "![x](/img/b.jpg)", "site/static/img/b.jpg"),
        ("site/content/a.md", "![x]({{ base }}/img/b.jpg)", "site/assets/img/b.jpg"),
        ("notes/a.md", '![x](<my img/b (1).jpg> "title")', "notes/my img/b (1).jpg"),
        ("notes/a.md", r"![x](b\(1\).jpg)", "notes/b(1).jpg"),
        ("notes/a.md", "[logo]: img/b.jpg", "notes/img/b.jpg"),
        ("notes/a.md", "![[files/my b.jpg|300]]", "vault/files/my b.jpg"),
        (".github/a.md", "![x](../b.jpg)", "b.jpg"),
        ("../a.md", "![x](pictures/b.jpg)", "b.jpg"),
    ],
)
def test_only_referenced_image_is_protected(archive, document, text, name):
    archive.folder.mkdir()
    archive.save(document, text.encode())
    directory, base_name = os.path.split(name)
    assert list_protected(archive, name, f"backup/{base_name}", os.path.join(directory, f"x{base_name}")) == [name]
    assert list_protected(archive, f"backup/{base_name}") == []


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1", "utf-8-sig"])
def test_wiki_embed_protects_every_file_of_that_name_in_any_encoding(archive, encoding):
    archive.save("notes/a.md", "![[été.jpg]]".encode(encoding))
    assert list_protected(archive, "a/été.jpg", "b/été.jpg", "b/hiver.jpg") == ["a/été.jpg", "b/été.jpg"]


def test_large_document_is_read_in_bounded_memory(archive, monkeypatch):
    monkeypatch.setattr(references, "_CHUNK_LENGTH", 50_000)
    archive.save("a.html", b"(" * 3_999_990 + b'<img src="img/b.jpg">')  # It straddles two chunks.
    os.mkfifo(archive.folder / "pipe.html")
    tracemalloc.start()
    protected, peak_bytes = list_protected(archive, "img/b.jpg"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert protected == ["img/b.jpg"]
    assert peak_bytes < 2_000_000


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("data/photos/a.jpg", "data/labels/a.txt"),
        ("data/images/train/day/a.jpg", "data/labels/train/day/a.txt"),
        ("voc/JPEGImages/a.jpg", "voc/Annotations/a.xml"),
        ("data/images/a.jpg", "data/masks/a.png"),
        ("data/masks/a.png", "data/images/a.jpg"),
    ],
)
def test_only_labeled_image_is_protected(archive, name, label):
    archive.save(label, b"0 0.5 0.5 1 1")
    assert list_protected(archive, name, name.replace("/a.", "/b."), "other/labels/a.jpg") == [name]


def test_link_target_is_kept_also_through_linked_directories(archive):
    for name in ("old.jpg", "first/a.jpg", "second/a.jpg"):
        archive.save(name, JPEG)
    (archive.folder / "link.jpg").symlink_to("first/a.jpg")
    (archive.folder / "alias").symlink_to("second")
    (archive.folder / "loop").symlink_to("..")
    (archive.folder / "first/link.jpg").symlink_to("../alias/a.jpg")
    assert archive.groups() == {"first/a.jpg": {"old.jpg": "copy", "second/a.jpg": "version"}}


@pytest.mark.slow
def test_referenced_thumbnail_is_a_version_until_its_document_changes(archive, library):
    archive.save("photo.jpg", make_scene(1, (480, 360)))
    archive.save("small.jpg", make_scene(1, (480, 360)).reduce(2))
    document = archive.save("notes.md", b"![](small.jpg)")
    assert archive.groups() == {"photo.jpg": {"small.jpg": "version"}}
    assert any(f"{document} refers to it" in reason for reason in library.duplicates()[0].reasons.values())
    document.write_text("")
    assert archive.groups(index=False) == {"photo.jpg": {"small.jpg": "copy"}}


@pytest.mark.slow
def test_hard_linked_copy_adds_no_spare_bytes(archive, library, tmp_path):
    _, linked, _ = (archive.save(name, JPEG) for name in ("a.jpg", "b.jpg", "c.jpg"))
    os.link(linked, tmp_path / "outside.jpg")
    library.index(archive.folder)
    (group,) = library.duplicates()
    assert (len(group.copies), group.spare_bytes) == (2, len(JPEG))


@pytest.fixture
def mount_second_device(monkeypatch):
    """Make files below `second` report another device and inode; with `mirror`, also the times of `first`'s files."""

    def mount(mirror):
        def get_status(path):
            status = os.lstat(path.replace("/second/", "/first/") if mirror else path)
            fields = list(status)
            if "/second/" in path:
                fields[1:3] = status.st_ino + 10**9, status.st_dev + 1
            return os.stat_result(fields, {"st_mtime_ns": status.st_mtime_ns, "st_ctime_ns": status.st_ctime_ns})

        monkeypatch.setattr(file_verification, "get_regular_file_status", get_status)

    return mount


def test_file_seen_through_two_mounts_is_not_its_own_copy(archive, mount_second_device):
    for name in ("first/a.jpg", "second/a.jpg"):
        archive.save(name, JPEG)
    mount_second_device(mirror=True)
    assert archive.groups() == archive.groups(prefer=archive.folder / "second") == {}
    mount_second_device(mirror=False)
    assert archive.groups() == {"first/a.jpg": {"second/a.jpg": "copy"}}


def test_keep_is_selected_only_if_choice_distinguishes_it(archive, library, mount_second_device):
    first, second = (archive.save(name, JPEG) for name in ("first/a.jpg", "second/a.jpg"))
    library.index(archive.folder)
    mount_second_device(mirror=False)
    for choices, expected in [
        ({}, False),
        ({"prefer": second.parent}, True),
        ({"keep": second}, True),
        ({"prefer": [first.parent, second.parent]}, False),
    ]:
        assert library.duplicates(**choices)[0].keep_selected is expected


def test_repeated_scan_reads_only_what_changed(archive, monkeypatch):
    monkeypatch.setattr(referrer_scan, "MIN_CACHED_AGE_NS", 0)
    paths = [str(archive.save(f"images/{name}.jpg", JPEG)) for name in "abc"]
    page = archive.save("site/page.html", b'<img src="../images/x.jpg">')
    read_paths, read_chunks, scan_directory = [], references._read_chunks, os.scandir
    monkeypatch.setattr(references, "_read_chunks", lambda path: read_paths.append(path) or read_chunks(path))

    def find_protected(use_cache=True):
        read_paths.clear()
        index = DependentIndex([str(archive.folder)], paths, use_cache=use_cache)
        with monkeypatch.context() as patch:
            patch.setattr(os, "scandir", lambda path: read_paths.append(path) or scan_directory(path))
            return [path for path in paths if index.find_dependent(path)]

    assert find_protected() == [] and {str(page), str(page.parent)} <= set(read_paths)
    assert find_protected() == [] and not {str(page), str(page.parent)} & set(read_paths)
    assert find_protected(use_cache=False) == [] and str(page) in read_paths

    status = page.stat()
    while page.stat().st_ctime_ns == status.st_ctime_ns:  # an edit that preserves the size and the modification time
        page.write_bytes(b'<img src="../images/a.jpg">')
        os.utime(page, ns=(status.st_atime_ns, status.st_mtime_ns))
    (page.parent / "link.jpg").symlink_to(paths[1])
    assert find_protected() == paths[:2]


def test_recently_changed_document_is_not_cached(archive, monkeypatch):
    monkeypatch.setattr(referrer_scan, "MIN_CACHED_AGE_NS", 10**15)
    path, page = str(archive.save("a.jpg", JPEG)), archive.save("page.md", b"![](b.jpg)")
    status, get_status = page.stat(), os.stat
    monkeypatch.setattr(
        os, "stat", lambda name, **options: status if name == str(page) else get_status(name, **options)
    )
    assert not DependentIndex([str(archive.folder)], [path], use_cache=True).find_dependent(path)
    page.write_bytes(b"![](a.jpg)")  # within the resolution of the timestamps
    assert DependentIndex([str(archive.folder)], [path], use_cache=True).find_dependent(path)
