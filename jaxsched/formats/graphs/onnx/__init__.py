"""ONNX models. Importing the reader needs the extra `onnx`."""
