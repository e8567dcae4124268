"""A tenant's allowance of tokens."""

from dataclasses import dataclass


@dataclass(slots=True)
class Quota:
    """A token bucket that may go into debt, so that a request larger than the burst is not refused forever."""

    tokens_per_s: float
    burst_tokens: float
    _spent: float = 0.0
    _at_s: float = 0.0

    def wait_s(self, now_s: float) -> float:
        """How long until the tenant may send again; 0 if it may now."""
        self.charge(0, now_s)
        debt = self._spent - self.burst_tokens
        return debt / self.tokens_per_s if debt >= 1 else 0.0

    def charge(self, tokens: float, now_s: float) -> None:
        """A negative charge is a refund."""
        self._spent = max(0.0, max(0.0, self._spent - self.tokens_per_s * (now_s - self._at_s)) + tokens)
        self._at_s = now_s
