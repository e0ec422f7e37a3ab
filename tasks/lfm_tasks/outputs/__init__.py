"""Result rows: their format, the files that hold them, and the reports and sidecars made from them."""
