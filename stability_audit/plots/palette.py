"""Okabe and Ito's colours, which colour-blind readers can tell apart, for figures and pages alike."""

BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, RED, YELLOW = "#56b4e9", "#d55e00", "#f0e442"
INK, GREY, FAINT = "#1f2933", "#66717d", "#e3e7eb"

PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, INK, YELLOW)
# With them go shapes, so that nothing is told by colour alone.
MARKERS = "osD^vPX*"
POSITIVE, NEGATIVE = RED, BLUE
CAUSES = {"explainer": PINK, "seed": SKY, "data": INK}


def colour(number: int) -> str:
    """The colour of the n-th explainer, class or candidate."""
    return PALETTE[number % len(PALETTE)]
