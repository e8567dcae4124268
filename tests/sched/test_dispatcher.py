from queuecast.policies.job import Job
from queuecast.policies.ordering.aging import Aging
from queuecast.policies.ordering.sjf import Sjf
from queuecast.policies.routing.round_robin import RoundRobin
from queuecast.sched.dispatcher import Dispatcher
from queuecast.sim.predictors import Foreseen


def dispatcher_of(lengths, ordering, **settings):
    sent = []
    dispatcher = Dispatcher(
        lambda job, replica, now_s: sent.append((job.id, replica)),
        ordering=ordering,
        router=RoundRobin(),
        predictor=Foreseen(lengths),
        **settings,
    )
    return dispatcher, sent


def test_it_holds_back_what_is_over_the_limit_and_fills_the_slot_that_frees():
    dispatcher, sent = dispatcher_of([9, 9, 500, 20, 20], Sjf(), replicas=2, max_in_flight=1)
    for number in range(5):
        dispatcher.submit(Job(number, 0.0, 10), 0.0)
    assert sent == [(0, 0), (1, 1)]
    for _ in range(3):
        dispatcher.finish(1, 1.0)
    assert sent[2:] == [(3, 1), (4, 1), (2, 1)]


def test_with_aging_a_request_is_overtaken_only_until_its_wait_makes_up_for_its_length():
    dispatcher, sent = dispatcher_of([1, 600, 100, 100], Aging(tokens_per_s=50), replicas=1, max_in_flight=1)
    for number, arrival_s in enumerate([0.0, 0.0, 9.9, 10.1]):
        dispatcher.submit(Job(number, arrival_s, 10), arrival_s)
    for _ in range(3):
        dispatcher.finish(0, 20.0)
    assert [number for number, _ in sent] == [0, 2, 1, 3]


def test_a_prediction_is_capped_by_max_tokens():
    dispatcher, _ = dispatcher_of([900], Sjf(), replicas=1)
    dispatcher.submit(job := Job(0, 0.0, 10, max_tokens=64), 0.0)
    assert job.predicted_tokens == 64
