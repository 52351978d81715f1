"""Collecting the training cases, in batches that are cached on disk. Each case has its own seed."""

import pickle
from functools import cache, partial
from pathlib import Path
from random import Random

from loky import ProcessPoolExecutor

import eigenlens
from eigenlens.media.original import OriginalImage

from ..copy_sets import get_photo_name
from .pair_generators import GENERATORS
from .recording import TrainingCase, list_library_images, record_comparison, record_search
from .source_images import SourceImages

BATCH_SIZE = 300
SEARCH_COUNT = 4200


def collect_cases(data: Path, work_directory: Path, seed: int) -> list[TrainingCase]:
    """Return all cases for `seed`, made from the data sets in `data` and cached in `work_directory`."""
    with eigenlens.open(work_directory / "library") as library:
        directory = work_directory / "pictures"
        directory.mkdir(exist_ok=True)
        for number, path in enumerate(list_library_images(_get_sources(data))):
            if not (file := directory / f"{number}{path.suffix}").exists():
                file.write_bytes(path.read_bytes())
        library.index(directory)
    counts = {kind: count for kind, (_, count) in GENERATORS.items()} | {"search": SEARCH_COUNT}
    batches = [(kind, start) for kind, count in counts.items() for start in range(0, count, BATCH_SIZE)]
    with ProcessPoolExecutor(env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}) as pool:
        files = list(pool.map(partial(_record_batch, data, work_directory, seed), batches))
    return [case for file in files for case in pickle.loads(file.read_bytes()) if not is_unlabeled_duplicate(case)]


def is_unlabeled_duplicate(case: TrainingCase) -> bool:
    """Return whether `case` pairs two files that twins.txt lists, so that its label would be unreliable."""
    if case.files is None:
        return False
    first, second = map(Path, case.files)
    return first.parent == second.parent and {get_photo_name(first), get_photo_name(second)} <= _load_duplicate_names()


@cache
def _load_duplicate_names() -> set[str]:
    lines = [line.split() for line in Path(__file__).with_name("twins.txt").read_text().splitlines()]
    return {f"{directory}-{name}" for directory, *names in lines if directory != "#" for name in names}


_get_sources = cache(SourceImages)


def _record_batch(data: Path, work_directory: Path, seed: int, batch: tuple[str, int]) -> Path:
    (kind, start), sources, cases = batch, _get_sources(data), []
    if (file := work_directory / f"{kind}-{seed}-{start}.pickle").exists():
        return file
    names = {number: f"{kind} {seed} {number}" for number in range(start, start + BATCH_SIZE)}
    if kind == "search":
        image_paths = list_library_images(sources)
        Random(seed).shuffle(image_paths)
        paths = {OriginalImage(path).digest: path for path in image_paths}
        with eigenlens.open(work_directory / "library") as library:
            for number, name in names.items():
                cases += record_search(
                    library, paths, image_paths[number % len(image_paths)], name, Random(name), sources
                )
    else:
        generate_pair, _ = GENERATORS[kind]
        for name in names.values():
            cases += record_comparison(generate_pair(rng := Random(name), sources), name, rng)
    file.write_bytes(pickle.dumps(cases))
    return file
