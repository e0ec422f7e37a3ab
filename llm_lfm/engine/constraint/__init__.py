"""Hold an answer to a grammar. The only package that imports llguidance."""
