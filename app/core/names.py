"""Package names."""

import re


def canonical_name(name: str) -> str:
    """As packaging's, whose import would take a tenth of an undo's time."""
    return re.sub(r"[-_.]+", "-", name).lower()
