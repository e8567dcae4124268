import random

from queuecast.policies.job import Job
from queuecast.policies.ordering.queues import ByKey
from queuecast.policies.ordering.sjf import Sjf


def test_jobs_may_leave_a_keyed_queue_from_anywhere():
    rng, queue, plain = random.Random(0), ByKey(Sjf()), []
    for number in range(2000):
        if not plain or rng.random() < 0.52:
            plain.append(Job(number, 0, 1, predicted_tokens=rng.randrange(20)))
            queue.push(plain[-1])
        else:
            queue.remove(plain.pop(rng.randrange(len(plain))), served=False)
        assert len(queue) == len(plain)
        assert not plain or queue.first(0) is min(plain, key=lambda job: job.predicted_tokens)
