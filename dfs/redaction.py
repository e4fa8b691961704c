"""Keeping credentials out of messages."""

import re

# A secret may hold a slash, as those of AWS do. Digits before one are a port.
SECRETS_IN_URL = re.compile(
    r"(?<=://)([^/\s]*|\w+:(?!\d+/|/)\S*)@|\?[^\s'\"=]*=[^\s'\"]*[^\s'\".,:]"
)


def redacted(text: str) -> str:
    """The text without the passwords and signed queries of its URLs."""
    return SECRETS_IN_URL.sub("", text) if "://" in text else text
