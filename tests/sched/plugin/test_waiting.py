import math

import pytest

from queuecast.policies.prediction.turns import split_prompt
from tests.sched.plugin.factories import CONTEXT, Request, Tokenizer, add, drain, make_waiting


class Notebook:
    def __init__(self):
        self.seen = []

    def predict(self, job):
        return 100.0

    def observe(self, job, output_tokens):
        self.seen.append((job.prompt, output_tokens))


class Fragile:
    """A user's policy that fails in `key`, or gives keys that cannot be compared."""

    def key(self, job):
        return {13: (1, 2), 7: math.nan}.get(job.max_tokens, job.max_tokens)


class Counting:
    comparisons = 0

    class Key(float):
        def __lt__(self, other):
            Counting.comparisons += 1
            return float(self) < float(other)

    def key(self, job):
        return self.Key(job.max_tokens)


def own(policy, monkeypatch):
    monkeypatch.setattr("__main__.Own", policy, raising=False)
    return "__main__:Own"


def test_the_shortest_goes_first_but_the_preempted_resume_before_it():
    waiting = make_waiting()
    first, second = add(waiting, Request(90), Request(80))
    assert drain(waiting) == [second, first]
    long, gone, short = add(waiting, Request(30), Request(20), Request(10))
    waiting.prepend_request(first)
    waiting.prepend_request(second)
    waiting.remove_requests([gone, Request()])
    assert set(waiting) == {first, second, long, short}
    assert drain(waiting) == [second, first, short, long]
    assert not waiting


def test_with_priorities_a_more_urgent_newcomer_goes_before_the_preempted():
    waiting = make_waiting(by_priority=True)
    (preempted,) = add(waiting, Request(90, priority=1))
    drain(waiting)
    equal, urgent = add(waiting, Request(1, priority=1), Request(99, priority=0))
    waiting.prepend_request(preempted)
    assert drain(waiting) == [urgent, preempted, equal]


def test_nobody_overtakes_a_request_that_is_overdue():
    now_s = 0
    waiting = make_waiting(clock=lambda: now_s, max_wait_s=5)
    (long,) = add(waiting, Request(100))
    now_s = 4
    (short,) = add(waiting, Request(1))
    waiting.begin_step()
    assert waiting.peek_request() is short
    now_s = 5
    assert waiting.peek_request() is short, "the order holds through a step"
    assert drain(waiting) == [long, short]


def test_a_step_does_not_go_through_the_queue(monkeypatch):
    waiting = make_waiting(policy=own(Counting, monkeypatch))
    add(waiting, *(Request(1 + number * 7 % 4096) for number in range(4096)))
    monkeypatch.setattr(Counting, "comparisons", 0)
    waiting.begin_step()
    assert waiting.pop_request().max_tokens == 1
    waiting.end_step()
    assert 0 < Counting.comparisons <= 2 * math.log2(4096)


@pytest.mark.parametrize("poison", [7, 13])
def test_a_failing_policy_loses_no_request_and_is_tried_again(poison, monkeypatch, caplog):
    now_s = 0
    waiting = make_waiting(clock=lambda: now_s, policy=own(Fragile, monkeypatch))
    requests = add(waiting, Request(30), Request(20), Request(poison), Request(10))
    assert drain(waiting) == list(requests)
    assert "First come, first served for 30 s" in caplog.text
    long, short = add(waiting, Request(30), Request(20))
    now_s = 31
    assert drain(waiting) == [short, long]


@pytest.mark.parametrize("estimate", [lambda job: 1 / 0, lambda job: math.nan, lambda job: None])
def test_a_failing_predictor_loses_no_request(estimate, caplog):
    broken = Notebook()
    broken.predict = broken.observe = estimate
    waiting = make_waiting(broken)
    long, short = add(waiting, Request(), Request(10))
    assert drain(waiting) == [short, long]
    waiting.end(long.ended("STOPPED", "Hi"))
    assert "the predictor has failed" in caplog.text


def test_only_whole_answers_teach_the_predictor():
    waiting = make_waiting(notebook := Notebook())
    endings = [("STOPPED", "a"), ("LENGTH_CAPPED", "ab"), ("ABORTED", "abc"), ("ERROR", "abcd")]
    for status, answer in [*endings, ("ABORTED", "a END b")]:
        add(waiting, Request(stop=("END",)))
        waiting.end(drain(waiting)[0].ended(status, answer))
    assert notebook.seen == [("Hello", 1), ("Hello", 2), ("Hello", 7)]


def test_the_predictor_reads_the_users_words_and_a_bounded_part_of_them():
    def read(*turns):
        chat = [{"role": role, "content": text} for role, text in turns]
        return make_waiting().job(Request(prompt=Tokenizer().apply_chat_template(chat))).prompt

    assert split_prompt(read(("user", "Où est Rome ?"))) == ("", "Où est Rome ?")
    chat = ("system", "Be terse."), ("user", "a"), ("assistant", "b" * 5_000)
    long = read(*chat, ("user", "Begin" + "." * 5_000 + "end"))
    opening, turn = split_prompt(long)
    assert (opening[:17], turn[:5], turn[-3:]) == ("system: Be terse.", "Begin", "end")
    assert len(long) < 1_200


def test_a_request_may_name_its_tenant_class_and_length():
    terms = {"tenants": {"etl": {"class": "batch"}}, "classes": {"batch": {"priority": 7}}}
    request = Request(claims={"tenant": "etl", "predicted_tokens": 12})
    job = make_waiting(**terms).job(request)
    assert (job.tenant, job.request_class, job.predicted_tokens, request.priority) == ("etl", "batch", 12, 7)
    job = make_waiting(Notebook(), believes=False, **terms).job(request)
    assert (job.tenant, job.request_class, job.predicted_tokens) == ("", "", 100)


@pytest.mark.parametrize("claim", [math.nan, math.inf, -1, 0, "3", [3], {}, None])
def test_a_length_that_makes_no_sense_is_ignored(claim):
    claims = {"predicted_tokens": claim, "tenant": claim, "class": claim}
    assert make_waiting(Notebook()).job(Request(claims=claims)).predicted_tokens == 100


def test_claims_are_bounded():
    waiting = make_waiting(proxy={"max_tenants": 2})
    tenants = [waiting.job(Request(claims={"tenant": name})).tenant for name in ("x" * 999, "a", "b", "c")]
    assert tenants == ["(other)", "a", "b", "(other)"]
    job = waiting.job(Request(CONTEXT - 5, priority=-(2**63), claims={"predicted_tokens": 10**400}))
    assert (job.priority, job.predicted_tokens, job.max_tokens) == (-1000, CONTEXT, 0)
