from pytest import approx

from queuecast.policies.job import Job
from queuecast.policies.prediction.history import History


def test_it_tells_tenants_and_input_sizes_apart_and_follows_drift():
    history = History()
    lengths = {
        Job(0, 0, 100, tenant="a"): 20,
        Job(0, 0, 5000, tenant="a"): 900,
        Job(0, 0, 100, tenant="b"): 400,
    }
    for drift in (1, 3):
        for _ in range(250):
            for job, tokens in lengths.items():
                history.observe(job, tokens * drift)
        for job, tokens in lengths.items():
            assert history.predict(job) == approx(tokens * drift, abs=25 * drift)


def test_a_size_never_seen_gets_its_tenants_mean():
    history = History()
    for _ in range(100):
        history.observe(Job(0, 0, 100, tenant="a"), 1000)
        history.observe(Job(0, 0, 100, tenant="b"), 10)
    assert history.predict(Job(0, 0, 9000, tenant="a")) == approx(1000, rel=0.03)
