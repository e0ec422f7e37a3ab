"""From a safetensors checkpoint to ONNX graphs."""
