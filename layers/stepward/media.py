"""The kinds of file that a run takes, known by their first bytes and never by their names."""

import re

#: How a file of each type begins.
MEDIA_TYPES = {
    "application/pdf": rb"%PDF-",
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def media_type_of(head: bytes) -> str | None:
    """Twelve bytes are enough."""
    return next((each for each, sign in MEDIA_TYPES.items() if re.match(sign, head, re.DOTALL)), None)
