"""The HTTP server behind `llm lfm serve`. It translates OpenAI's and Ollama's requests for `lfm_tasks.answer`."""
