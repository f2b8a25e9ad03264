"""A torch module as an ONNX file, for every runtime that reads one."""
