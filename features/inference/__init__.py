"""Inference with pretrained models. DINOv2 and SigLIP run on ONNX Runtime; other models and GPUs use torch."""
