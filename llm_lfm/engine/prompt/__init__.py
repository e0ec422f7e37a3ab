"""Turn messages into tokens, and pictures into the views that the model sees."""
