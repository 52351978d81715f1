"""Image classification, embedding and object detection, independent of any library.

The entry points are `recognizer.Recognizer`, `embedder.Embedder` and `detection.detector.Detector`.
"""
