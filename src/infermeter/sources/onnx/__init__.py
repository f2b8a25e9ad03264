"""Models that are stored as ONNX files. None of these modules needs torch."""
