"""The answer "Hi there" in every dialect: 11 tokens in, and 3 out in 2 pieces."""

import json

from tests.sched.proxy.harness import DONE, event, token, usage

WORDS = "Hi", " there"
_IO = {"input_tokens": 11, "output_tokens": 3}
_EVALS = {"done": True, "prompt_eval_count": 11, "eval_count": 3}
_MESSAGE = {"id": "1", "type": "message", "role": "assistant", "model": "m", "content": []}
_CACHED = {"input_tokens": 4, "cache_read_input_tokens": 7, "output_tokens": 1}
_SSE, _NDJSON = "text/event-stream; charset=utf-8", "application/x-ndjson"


def _named(kind, **fields):
    return b"event: %b\n%b" % (kind.encode(), event(type=kind, **fields))


def _line(**fields):
    return json.dumps(fields).encode() + b"\n"


def _said(text):
    return {"role": "assistant", "content": text}


_LAST = [event(choices=[], usage=usage(11, 3)), DONE]
STREAMS = {
    "/v1/chat/completions": (_SSE, [token(""), *map(token, WORDS), *_LAST]),
    "/v1/completions": (_SSE, [*(event(choices=[{"text": word}]) for word in WORDS), *_LAST]),
    "/v1/responses": (
        _SSE,
        [
            _named("response.created", response={"usage": None, "text": {"format": {}}}),
            *(_named("response.output_text.delta", delta=word) for word in WORDS),
            _named("response.completed", response={"usage": _IO, "reasoning": {"effort": None}}),
        ],
    ),
    "/v1/messages": (
        _SSE,
        [
            _named("message_start", message=_MESSAGE | {"usage": _CACHED}),
            _named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
            *(
                _named("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
                for word in WORDS
            ),
            _named("content_block_stop", index=0),
            _named("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 3}),
            _named("message_stop"),
        ],
    ),
    "/api/chat": (
        _NDJSON,
        [*(_line(message=_said(word)) for word in WORDS), _line(message=_said(""), **_EVALS)],
    ),
    "/api/generate": (_NDJSON, [*(_line(response=word) for word in WORDS), _line(response="", **_EVALS)]),
}
WHOLE = {
    "/v1/chat/completions": {"choices": [{"message": _said("Hi there")}], "usage": usage(11, 3)},
    "/v1/completions": {"choices": [{"text": "Hi there"}], "usage": usage(11, 3)},
    "/v1/responses": {"output": [], "error": None, "usage": _IO},
    "/v1/embeddings": {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 11}},
    "/v1/messages": _MESSAGE | {"content": [{"type": "text", "text": "Hi there"}], "usage": _IO},
    "/api/chat": {"message": _said("Hi there"), **_EVALS},
    "/api/generate": {"response": "Hi there", **_EVALS},
}


def answer(call):
    if call.json.get("stream"):
        kind, events = STREAMS[call.target]
        call.begin(kind=kind)
        call.finish(*events)
    else:
        call.reply(WHOLE[call.target])
