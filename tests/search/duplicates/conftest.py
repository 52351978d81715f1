import os
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def archive(tmp_path, library):
    """A folder to `save` files in, each newer than the last, and its `groups` as {keep: {file: role}}."""
    folder, clock = tmp_path / "pictures", iter(range(10**9, 2 * 10**9, 100))

    def save(name, content, **options):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content) if isinstance(content, bytes) else content.save(path, **{"quality": 90} | options)
        os.utime(path, (next(clock),) * 2)
        return path

    def groups(index=True, **choices):
        if index:
            library.index(folder)
        duplicate_groups = library.duplicates(**choices)
        names = [
            {Path(path).relative_to(folder).as_posix(): role for role, _, path in group.list_members()}
            for group in duplicate_groups
        ]
        assert all(set(group.reasons) == {path for _, _, path in group.list_members()} for group in duplicate_groups)
        assert sum(map(len, names)) == len({name for group in names for name in group})  # no file is in two groups
        return {next(iter(group)): dict(list(group.items())[1:]) for group in names}

    return SimpleNamespace(folder=folder, save=save, groups=groups)
