"""Run ONNX graphs: the runtime, its devices, and the vision encoder and decoder."""
