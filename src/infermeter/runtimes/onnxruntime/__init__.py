"""ONNX Runtime, and onnxruntime-genai."""
