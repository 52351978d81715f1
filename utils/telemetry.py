"""Turns off the telemetry of ONNX Runtime and of the Hugging Face hub client."""

import os
import sys


def disable_telemetry() -> None:
    """Disable telemetry in this process and its children. Importing `eigenlens` calls this, so every worker does.

    Both libraries read their environment variable once, on import. If the host program has already imported one, it is
    also configured directly. ONNX Runtime has by then written its device id and queued its start-up event, which only
    the variable prevents; it records nothing further.
    """
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    if "huggingface_hub.constants" in sys.modules:
        from huggingface_hub import constants

        constants.HF_HUB_DISABLE_TELEMETRY = True
    if sys.modules.get("onnxruntime"):
        import onnxruntime

        onnxruntime.disable_telemetry_events()
