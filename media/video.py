"""Reading and writing video, with PyAV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ..errors import ImageError, InputError
from ..utils.files import write_atomically

# An allow-list, so that a playlist with a video suffix cannot make FFmpeg open other files or URLs.
_DEMUXERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,m4v,h264,hevc"
_MUXERS_BY_SUFFIX = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
_TIME_BASE = Fraction(1, 90_000)


class VideoFrame(NamedTuple):
    """An upright `image`, and its `time` in seconds since the first frame."""

    image: Image.Image
    time: float


def read_frames(path: Path) -> Iterator[VideoFrame]:
    """Decode the first video stream of the file `path`, one frame at a time.

    Raises:
        ImageError: The file is unreadable or damaged, or has no video stream.
        InputError: PyAV is not installed.
    """
    av = _import_av()
    try:
        with path.open("rb") as file, av.open(file, container_options={"format_whitelist": _DEMUXERS}) as container:
            if not container.streams.video:
                raise ImageError("the file has no video stream")
            stream, start_time = container.streams.video[0], None
            for frame_index, frame in enumerate(container.decode(stream)):
                time = frame_index / float(stream.guessed_rate or 25) if frame.time is None else frame.time
                start_time = time if start_time is None else start_time
                width = round(frame.width * (stream.sample_aspect_ratio or 1))
                image = Image.fromarray(frame.to_ndarray(format="rgb24", width=width, height=frame.height))
                yield VideoFrame(
                    image.rotate(frame.rotation, expand=True) if frame.rotation else image, time - start_time
                )
    except OSError as error:
        raise ImageError(f"cannot be read: {error.strerror}") from error
    except av.FFmpegError as error:
        raise ImageError(f"the video is damaged or in an unknown format: {error.strerror}") from error


def check_video_suffix(path: Path) -> None:
    """Raise `InputError` unless the suffix of `path` names a container that `open_video_writer` writes."""
    if path.suffix.lower() not in _MUXERS_BY_SUFFIX:
        raise InputError(f"cannot write {path}: a video's name ends in {', '.join(_MUXERS_BY_SUFFIX)}")


@contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[VideoFrame], None]]:
    """Yield a function that appends a frame to the H.264 file `path`, which is written atomically, without audio.

    Raises:
        InputError: PyAV is not installed.
    """
    av, last_pts = _import_av(), -1
    with write_atomically(path) as file, av.open(file, "w", _MUXERS_BY_SUFFIX[path.suffix.lower()]) as container:
        stream = container.add_stream("h264", rate=30, options={"preset": "veryfast"})
        stream.time_base = stream.codec_context.time_base = _TIME_BASE

        def write_frame(frame: VideoFrame) -> None:
            nonlocal last_pts
            if last_pts < 0:
                stream.codec_context.width, stream.codec_context.height = (side + side % 2 for side in frame.image.size)
            av_frame = av.VideoFrame.from_image(frame.image)
            av_frame.pts = last_pts = max(round(frame.time / _TIME_BASE), last_pts + 1)
            av_frame.time_base = _TIME_BASE
            container.mux(stream.encode(av_frame))

        yield write_frame
        container.mux(stream.encode())


def _import_av() -> Any:
    try:
        import av
    except ImportError as error:
        raise InputError('video needs PyAV: run pip install ".[video]" in the eigenlens directory') from error
    return av
