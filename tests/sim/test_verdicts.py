import pytest

from queuecast import simulate


@pytest.mark.parametrize(("replicas", "rate", "grows"), [(300, 10_000, False), (1, 10_000, True)])
def test_wait_for_the_next_step_is_no_backlog_even_in_a_trace_of_a_few_hundredths_of_a_second(
    replicas, rate, grows
):
    assert simulate(gpu="H100", requests=300, replicas=replicas, rate=rate).queue_grows == grows
