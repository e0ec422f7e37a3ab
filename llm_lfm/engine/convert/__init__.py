"""Convert a safetensors or GGUF checkpoint to ONNX graphs."""
