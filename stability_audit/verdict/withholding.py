"""The `min_confidence` that is advised when reason codes do not survive retraining."""

_MARGIN, _MAX_CONFIDENCE = 0.1, 0.99


def suggest_min_confidence(min_reason_survival: float) -> float:
    """Return a `min_confidence` above the policy's threshold, which leaves room for the interval."""
    return round(min(min_reason_survival + _MARGIN, _MAX_CONFIDENCE), 2)
