"""Imports ONNX models. The `onnx` package is slow to load, so import this one only to read such a model."""

from netbake.frontend.onnx.files import external_files, read_structure
from netbake.frontend.onnx.model import free_inputs, import_proto, tensor_names
from netbake.frontend.onnx.outline import OWN_FILE

__all__ = ["OWN_FILE", "external_files", "free_inputs", "import_proto", "read_structure", "tensor_names"]
