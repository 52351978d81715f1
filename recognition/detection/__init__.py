"""Two-stage object detection: a sliding-window network proposes boxes, and ridge regression classifies them."""
