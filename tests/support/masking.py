"""Shows masked text in a form that a test can compare."""

from skillops.masking import masks
from skillops.masking.masker import DEFAULT_MASKER


def kinds(text, masker=DEFAULT_MASKER):
    """The masked text, with each mask as <kind>."""
    masked = masker.text(text)
    assert masker.text(masked) == masked  # masking twice changes nothing
    return masks.MASK.sub(lambda mask: f"<{mask[0][1:].partition('#')[0]}>", masked)
