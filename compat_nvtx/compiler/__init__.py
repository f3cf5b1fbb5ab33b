"""The only place that touches private torch or Torch-TensorRT API, always with a fallback."""
