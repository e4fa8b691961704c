"""Keeping credentials out of messages."""

import re

SECRETS_IN_URL = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"=]*=[^\s'\"]*[^\s'\".,:]")


def redacted(text: str) -> str:
    """The text without the passwords and signed queries of its URLs."""
    return SECRETS_IN_URL.sub("", text) if "://" in text else text
