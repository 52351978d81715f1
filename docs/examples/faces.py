"""Identify known faces and reject others: python faces.py PEOPLE QUERY..., with one subdirectory per person."""

import sys
from pathlib import Path

import eigenlens

train_paths = sorted(Path(sys.argv[1]).glob("*/[!.]*"))
labels = [path.parent.name for path in train_paths]
recognizer = eigenlens.Recognizer(false_accept_rate=0.01).fit(train_paths, labels)

for query_path in sys.argv[2:]:
    result = recognizer.recognize(query_path)
    if result.unknown:
        print(f"{query_path}: unknown")
    else:
        print(f"{query_path}: {result.label}, nearest example {result.evidence[0].source}")
