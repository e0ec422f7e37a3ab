"""What `llm lfm check` measures beyond the engine itself: which strategy suits a model, and on what machine."""
