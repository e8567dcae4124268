"""Stand-ins for vLLM's request and a tokenizer, and the plug-in's queue without an engine round it."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import msgspec

from queuecast.policies.prediction.history import History
from queuecast.scenario.scenario import Scenario
from queuecast.sched.plugin.intake import Intake
from queuecast.sched.plugin.order import Order
from queuecast.sched.plugin.settings import Settings
from queuecast.sched.plugin.text import Reader
from queuecast.sched.plugin.waiting import Waiting

CONTEXT = 10_000
END_OF_TURN = "\x01"


class Tokenizer:
    """A token is a character."""

    def encode(self, text, add_special_tokens=False):
        return list(map(ord, text))

    def decode(self, ids, skip_special_tokens=True):
        return "".join(map(chr, ids)).replace(END_OF_TURN, "")

    def apply_chat_template(self, chat, tokenize=False, add_generation_prompt=True):
        turns = chat if chat[0]["role"] == "system" else [{"role": "system", "content": "Be helpful."}, *chat]
        return "".join(f"{each['role']}: {each['content']}{END_OF_TURN}" for each in turns) + "assistant: "


@dataclass(eq=False)
class Request:
    max_tokens: int = 5_000
    priority: int = 0
    prompt: str = "Hello"
    claims: dict = field(default_factory=dict)
    stop: tuple = ()
    lora_request = None
    num_output_tokens = 0

    def __post_init__(self):
        self.prompt_token_ids = Tokenizer().encode(self.prompt)
        self.num_prompt_tokens = len(self.prompt)
        claims = {f"queuecast_{name}": value for name, value in self.claims.items()}
        self.sampling_params = SimpleNamespace(extra_args=claims or None, stop=self.stop)

    def ended(self, status, answer):
        self.status = SimpleNamespace(name=f"FINISHED_{status}")
        self.output_token_ids, self.num_output_tokens = Tokenizer().encode(answer), len(answer)
        return self


def make_waiting(learner=None, clock=lambda: 0.0, by_priority=False, believes=True, **settings):
    scenario = msgspec.convert({"policy": "sjf"} | settings, Scenario)
    intake = Intake(Settings(scenario, believes), learner or History(), Reader(Tokenizer()), "model", CONTEXT)
    return Waiting(Order(scenario, by_priority), intake, by_priority, clock)


def add(waiting, *requests):
    for request in requests:
        waiting.add_request(request)
    return requests


def drain(waiting):
    waiting.begin_step()
    return [waiting.pop_request() for _ in range(len(waiting))]
