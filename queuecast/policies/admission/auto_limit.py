"""`max_in_flight = "auto"`: keep an engine's own queue short, but not empty."""

from math import inf

from queuecast.policies.job import Job

_LEAST_WINDOW = 3.0
"""One prompt on the GPU, one in the batch that async scheduling has lined up behind it, and one to pick next."""
_SHORT_QUEUE = 1
_UNHINDERED_STEPS = 4.0
"""A first token that took no longer than so many steps did not wait: async, the least is between two and three."""
_STEP_MEAN = 0.1


class AutoLimit:
    """One replica's limit. How many requests an engine can run moves with their KV use, so that is left free.
    What is limited is how many it has been sent and not yet started: the window.

    A stream's first token shows that it has started. For other requests there are only the metrics: what waited
    at the last scrape, plus what was sent since, less what came back. The window widens while the engine's
    queue is empty though requests are held back, and narrows when that queue is long. Without metrics, the time
    to a first token stands in for the queue's length.
    """

    def __init__(self) -> None:
        self.window = _LEAST_WINDOW
        self._in_flight = 0
        self._silent: set[Job] = set()  # Streams without a token yet.
        self._unseen = 0  # Requests that do not stream.
        self._started_at_scrape: float = inf
        self._held_back = False
        self._step_s = 0.0

    def has_room(self) -> bool:
        silent = len(self._silent)
        by_metrics = self._in_flight - self._started_at_scrape
        return max(silent, min(silent + self._unseen, by_metrics)) < self.window

    def held_back(self) -> None:
        """A request waits that this replica could have been sent."""
        self._held_back = True

    def sent(self, job: Job) -> None:
        self._in_flight += 1
        if job.streams:
            self._silent.add(job)
        else:
            self._unseen += 1

    def started(self, job: Job, ttft_s: float) -> None:
        self._silent.discard(job)
        if self._started_at_scrape == inf:
            if self._step_s and ttft_s > _UNHINDERED_STEPS * self._step_s:
                self.window = max(_LEAST_WINDOW, self.window - 0.5)
            elif self._held_back and self._step_s:
                self.window += 1
            self._held_back = False

    def returned(self, job: Job) -> None:
        self._in_flight -= 1
        self._unseen -= not job.streams
        self._silent.discard(job)

    def paced(self, tpot_s: float) -> None:
        """An answer's time per token, which is the time of a step."""
        self._step_s += (tpot_s - self._step_s) * (_STEP_MEAN if self._step_s else 1)

    def scraped(self, waiting: int, in_flight: int) -> None:
        """The engine's queue, and our requests in flight, as they were when the scrape was taken."""
        self._started_at_scrape = in_flight - waiting
        if waiting > _SHORT_QUEUE:
            self.window = max(_LEAST_WINDOW, self.window - (waiting - _SHORT_QUEUE) / 2)
        elif not waiting and self._held_back:
            self.window *= 1.5
        self._held_back = False
