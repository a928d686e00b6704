"""From image files and URLs to feature vectors."""

import os

# onnxruntime reports its use to Microsoft, unless it finds this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
