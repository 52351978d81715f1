"""Image-similarity search, recognition and PCA. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

from .utils.telemetry import disable_telemetry

if TYPE_CHECKING:
    from .errors import EigenlensError as EigenlensError
    from .errors import ImageError as ImageError
    from .errors import InputError as InputError
    from .errors import LibraryError as LibraryError
    from .errors import ModelError as ModelError
    from .library import Library as Library
    from .library import open as open
    from .pca.estimator import PCA as PCA
    from .recognition.detection.detector import Detector as Detector
    from .recognition.embedder import Embedder as Embedder
    from .recognition.recognizer import Recognizer as Recognizer
    from .results import Match as Match
    from .search.compression import compress as compress
    from .search.verification.comparison import compare as compare
    from .tools.denoising import denoise as denoise
    from .web.app import create_app as create_app

disable_telemetry()  # before any module of the package can import ONNX Runtime or the hub client

_MODULE_BY_NAME = {
    "PCA": ".pca.estimator",
    "Detector": ".recognition.detection.detector",
    "EigenlensError": ".errors",
    "Embedder": ".recognition.embedder",
    "ImageError": ".errors",
    "InputError": ".errors",
    "Library": ".library",
    "LibraryError": ".errors",
    "Match": ".results",
    "ModelError": ".errors",
    "Recognizer": ".recognition.recognizer",
    "compare": ".search.verification.comparison",
    "compress": ".search.compression",
    "create_app": ".web.app",
    "denoise": ".tools.denoising",
    "open": ".library",
}
__all__ = [name for name in _MODULE_BY_NAME if name != "open"]  # a star import must not shadow the built-in


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name], __name__), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_BY_NAME)
