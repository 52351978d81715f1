"""Classify the center of each frame: python frames.py MODEL [VIDEO]. Needs OpenCV; the default is a webcam."""

import sys

import cv2

import eigenlens

recognizer = eigenlens.Recognizer.load(sys.argv[1])
video = cv2.VideoCapture(sys.argv[2] if len(sys.argv) > 2 else 0)

while (frame := video.read()[1]) is not None:
    height, width = frame.shape[:2]
    box = (width / 4, height / 4, width * 3 / 4, height * 3 / 4)  # or a box from your detector
    result = recognizer.recognize(frame[..., ::-1], box)  # OpenCV's BGR, reversed to RGB
    print("unknown" if result.unknown else f"{result.label} {result.confidence:.0%}")
