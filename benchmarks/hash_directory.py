"""Hash a directory in two processes, as a baseline for indexing: `python hash_directory.py dhash|pdq DIRECTORY`."""

import sys
from multiprocessing import Pool
from pathlib import Path

from PIL import Image


def compute_dhash(path):
    """Return the hexadecimal dHash of the image at `path`."""
    import imagehash

    return str(imagehash.dhash(Image.open(path)))


def compute_pdq(path):
    """Return the PDQ hash bits of the image at `path`."""
    import numpy as np
    import pdqhash

    return pdqhash.compute(np.asarray(Image.open(path).convert("RGB")))[0].tobytes()


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[2]).rglob("*.*"))
    if any(path.suffix == ".heic" for path in paths):
        import pillow_heif

        pillow_heif.register_heif_opener()
    with Pool(2) as pool:
        print(len(pool.map({"dhash": compute_dhash, "pdq": compute_pdq}[sys.argv[1]], paths)))
