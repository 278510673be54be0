"""Users' text in the descriptions that MLflow shows."""

import re

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#@]|:(?=\S)|(?<=www)\.|^[-+=]", re.IGNORECASE)


def as_text(text: str) -> str:
    """One line that no flavour of Markdown takes for markup, a link or an image."""
    return _MARKUP.sub(lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))


def link(text: str, page: str) -> str:
    return f"[{as_text(text)}]({page})"
