"""Limits on the size of one request. docs/limits.md lists them."""

from .errors import RequestError

MAX_PIXELS = 120_000_000
MAX_PHOTO_PIXELS = 250_000_000  # For JPEG and HEIC, in which phones save 200 MP photos.
MAX_FILE_BYTES = 256 * 2**20
MAX_IMAGES = 256
MAX_PAGES = 100  # In a PDF or a TIFF.
MAX_JOB_PAGES = 10_000  # A folder job asks about one page at a time, so it can take longer documents.
MAX_PROMPT_CHARACTERS = 1_000_000
MAX_MESSAGES = 4096
MAX_GRAMMAR_CHARACTERS = 1_000_000
MAX_SCHEMA_DEPTH = 100
MAX_TOOLS = 256
MAX_CHOICES = 10_000
MAX_EXAMPLES = 4000  # Any more are left out, with a warning.
FETCH_SECONDS = 30


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise RequestError(f"The request has {count:,} {what}, and the limit is {limit:,}. Send it in parts.")
