"""Train and score a traffic sign classifier: python signs.py TRAIN TEST, each with one subdirectory per class."""

import sys
from pathlib import Path

import eigenlens

train_paths, test_paths = (sorted(Path(directory).glob("*/*.png")) for directory in sys.argv[1:3])

recognizer = eigenlens.Recognizer().fit(train_paths, [path.parent.name for path in train_paths])
print(f"accuracy {recognizer.score(test_paths, [path.parent.name for path in test_paths]):.1%}")
recognizer.save("signs.model")
