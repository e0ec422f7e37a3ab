"""Model files on disk: choosing, downloading, storing and exporting them."""
