"""Text for a predictor, from the token ids that are all that a scheduler gets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_END_TOKENS = 512
_MARK = "QUEUECAST"


class Reader:
    """Decodes the two ends of a prompt, and takes off what the chat template puts round every user's words."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = getattr(tokenizer, "added_tokens_decoder", {})
        special = {*tokenizer.all_special_ids, *(each for each, token in added.items() if token.special)}
        # Dropping a special token would join the last word of a turn to the first of the next.
        self._breaks = dict.fromkeys(special, self._encode("\n")[-1])
        self._opening = self._closing = ""
        with suppress(Exception):  # A base model has no template, and each tokenizer says so in its own way.
            chat = [{"role": "user", "content": _MARK}]
            rendered = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
            self._opening, self._closing = self._decode(self._encode(rendered)).split(_MARK)

    def prompt(self, ids: Sequence[int]) -> str:
        if len(ids) > 2 * _END_TOKENS:
            ids = [*ids[:_END_TOKENS], *ids[-_END_TOKENS:]]
        return self._decode(ids).removeprefix(self._opening).removesuffix(self._closing)

    def ends_in(self, ids: Sequence[int], stops: Sequence[str]) -> bool:
        """Whether an answer has just reached a stop string. It runs on for a few tokens before the engine hears."""
        tail = self._tokenizer.decode(list(ids[-64:]))
        return any(stop in tail for stop in stops)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _decode(self, ids: Sequence[int]) -> str:
        text = self._tokenizer.decode([self._breaks.get(each, each) for each in ids])
        return re.sub(r"\n{3,}", "\n\n", text).strip("\n")
