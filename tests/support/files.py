"""The beginning of a file of each type, which is all that the kit looks at."""

PDF = b"%PDF-1.7\ninvoice 7\n%%EOF"
PNG = b"\x89PNG\r\n\x1a\n a receipt"
SAMPLES = {
    "application/pdf": PDF,
    "image/png": PNG,
    "image/jpeg": b"\xff\xd8\xff\xe0\x00\x10JFIF a photo",
    "image/gif": b"GIF89a",
    "image/webp": b"RIFF\n\x00\x00\x00WEBPVP8 a photo",
}
