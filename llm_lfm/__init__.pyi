from .engine.onnx_engine import OnnxEngine as OnnxEngine
from .engines import load as load
from .plugin.llm_engine import LLMEngine as LLMEngine
from .plugin.toolbox import Look as Look
