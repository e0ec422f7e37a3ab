"""Make an answer fit a grammar. This is the only package that imports llguidance."""
