"""The networks behind our own encoders, written over their published weights."""

import os

import numpy as np

# onnxruntime reports its use to Microsoft, unless it finds this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

MEAN = 255 * np.array([0.485, 0.456, 0.406], dtype=np.float32)
SPREAD = 255 * np.array([0.229, 0.224, 0.225], dtype=np.float32)
"""ImageNet's red, green and blue, by which the networks' inputs are standardised."""
