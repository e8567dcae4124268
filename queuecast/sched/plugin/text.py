"""Text for a predictor, from the token ids that are all that a scheduler gets."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

_OPENING_TOKENS = 128
_END_TOKENS = 512
_SEARCHED_TOKENS = 8_192
_STOP_TOKENS = 64
_MARK = "QUEUECAST"


class Reader:
    """Decodes how a prompt opens and the two ends of its last user turn, laid out as the proxy would.

    It learns the chat template by rendering a chat of its own.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._usual_opening: list[int] = []
        self._before_user = array("i")
        self._closing = ""
        with suppress(Exception):  # A base model has no template, and each tokenizer says so in its own way.
            opening, closing = self._render("user")
            _, _, between, _ = self._render("user", "assistant", "user")
            pairs = zip(reversed(opening), reversed(between), strict=False)
            common = [ours for ours, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
            self._usual_opening, self._before_user = opening, array("i", reversed(common))
            self._closing = self._decode(closing)

    def prompt(self, ids: Sequence[int]) -> str:
        start = self._last_turn(ids)
        if len(ids) - start > 2 * _END_TOKENS:
            turn = self._decode([*ids[start : start + _END_TOKENS], *ids[-_END_TOKENS:]])
        else:
            turn = self._decode(ids[start:])
        turn = turn.removesuffix(self._closing)
        if not start:
            return turn
        if start == len(self._usual_opening) and list(ids[:start]) == self._usual_opening:
            return f"user\n{turn}"  # A template's own system prompt says nothing of the request.
        opening = self._decode(ids[: min(start - len(self._before_user), _OPENING_TOKENS)])
        return f"{opening}\nuser\n{turn}"

    def ends_in(self, ids: Sequence[int], stops: Sequence[str]) -> bool:
        """Whether an answer has just reached a stop string. It runs on for a few tokens before the engine hears."""
        tail = self._decode(ids[-_STOP_TOKENS:])
        return any(stop in tail for stop in stops)

    def _last_turn(self, ids: Sequence[int]) -> int:
        """Where the user's words begin, or 0 if that is not known."""
        mark, since = self._before_user, max(0, len(ids) - _SEARCHED_TOKENS)
        found = array("i", ids[since:]).tobytes().rfind(mark.tobytes()) if mark else -1
        return 0 if found < 0 or found % mark.itemsize else since + found // mark.itemsize + len(mark)

    def _render(self, *roles: str) -> list[list[int]]:
        """What the template puts before, between and after the turns."""
        chat = [{"role": role, "content": _MARK} for role in roles]
        text = self._tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        return [list(self._tokenizer.encode(part, add_special_tokens=False)) for part in text.split(_MARK)]

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))
