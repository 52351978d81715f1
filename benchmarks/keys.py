"""`Library.add` beside `index`, on `photos`, each into a new library; and one image at a time after that."""

import shutil
from collections.abc import Iterator

import numpy as np
from PIL import Image

import eigenlens

from .harness import BenchmarkSetup, ResultTable, list_images, measure_latency, time_call


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    paths, directory = list_images(setup.data / "photos"), setup.work / "keys.lens"
    arrays = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    methods = {
        "`index`": lambda library: library.index(setup.data / "photos"),
        "`add`, a generator of JPEG bytes": lambda library: library.add(
            (path.read_bytes() for path in paths), map(str, paths)
        ),
        "`add`, a generator of arrays": lambda library: library.add(iter(arrays), map(str, paths)),
    }
    rows, index_seconds = [], None
    for name, fill_library in methods.items():
        shutil.rmtree(directory, ignore_errors=True)
        with eigenlens.open(directory) as library:
            seconds = time_call(lambda fill_library=fill_library, library=library: fill_library(library))[1]
        index_seconds, size = index_seconds or seconds, sum(file.stat().st_size for file in directory.iterdir())
        rows.append(
            [
                name,
                f"{len(paths) / seconds:,.0f}",
                f"{index_seconds / seconds:.0%}",
                f"{size / len(paths) / 1e3:.1f} kB",
            ]
        )
    yield ResultTable(f"{len(paths):,} pictures", ["", "A second", "Of `index`", "Disk a picture"], rows)

    frames = [np.asarray(Image.open(path).resize((640, 480))) for path in list_images(setup.data / "objects")[::4]]
    with eigenlens.open(directory) as library:

        def add_frame(index: int) -> None:
            library.add([frames[index]], [index])

        def add_and_find(index: int) -> None:
            add_frame(index)
            assert library.search(frames[index], 1)[0].key == str(index)

        library.search(frames[0])
        times = {
            "`add`": measure_latency(add_frame, range(50)),
            "`add`, then a search that finds it": measure_latency(add_and_find, range(50, 100)),
        }
    rows = [[name, *(f"{time:.0f} ms" for time in percentiles)] for name, percentiles in times.items()]
    yield ResultTable("One 640 x 480 array at a time", ["", "Median", "95th percentile"], rows)
