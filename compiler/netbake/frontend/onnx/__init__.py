"""Imports ONNX models. The `onnx` package is slow to load, so import this one only to read such a model."""

from netbake.frontend.onnx.model import OnnxModel, external_files, import_onnx, import_proto

__all__ = ["OnnxModel", "external_files", "import_onnx", "import_proto"]
