"""Numbers as people read them, in a terminal or on a page."""

from math import floor, log10


def figure(value: float | None) -> str:
    """Three significant digits, or all those before the point."""
    if value is None:
        return "-"
    if isinstance(value, int) or not value:
        return f"{value:,.0f}"
    return f"{value:,.{min(4, max(0, 2 - floor(log10(abs(value)))))}f}"


def percent(share: float | None) -> str:
    """A share that is not all, or not none, never reads as if it were."""
    if share is None:
        return "-"
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def attained(share: float | None) -> str:
    """Rounded down, so that a fleet which just misses 99% never reads as if it met it."""
    return percent(share if share is None or share < 0.001 else floor(share * 1000 + 1e-6) / 1000)


def dollars(amount: float | None) -> str:
    return "-" if amount is None else f"${amount:,.2f}"
