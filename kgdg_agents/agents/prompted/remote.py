"""A chat model behind an OpenAI-compatible address."""

import json
import os
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import requests
from parlai.utils import logging

from kgdg_agents.agents.prompted.prompt import THINKS, Messages, reply_in
from kgdg_agents.errors import InputError
from kgdg_agents.files.reasoning import without_reasoning

KEY_VARIABLE = "OPENAI_API_KEY"
_PASSING_FAULTS = (408, 429, *range(500, 600))
_LONGEST_WAIT = 600
# Servers share no code for a prompt that they will not answer, nor for a reply that broke off.
_FLAGGED = re.compile("content.(filter|policy)|flagged|moderation", re.IGNORECASE)
_BROKE_OFF = re.compile("error|abort|insufficient")
_OLD_LIMIT, _NEW_LIMIT = "max_tokens", "max_completion_tokens"
_ROUTE = "/chat/completions"


class _PassingFault(InputError):
    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.seconds = _seconds_until(retry_after)


class RemoteChat:
    def __init__(
        self, name: str, most_tokens: int, url: str, options: str, timeout: float, retries: int
    ) -> None:
        self._url, self._timeout, self._retries = _endpoint(url), timeout, retries
        self._options = _json_object(options)
        self._limit = _NEW_LIMIT if _NEW_LIMIT in self._options else _OLD_LIMIT
        body = {"model": name, "temperature": 0, self._limit: most_tokens} | self._options
        self._body: dict[str, Any] = {k: value for k, value in body.items() if value is not None}
        self.settings = [self._url, dict(self._body)]
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        self._session = requests.Session()

    def complete(self, messages: Messages) -> str:
        """An empty reply is asked for once more, since servers under load give them."""
        if not (text := self._reply(messages) or self._reply(messages)):
            logging.warning(
                f"{self._url} twice gave an empty or filtered reply. It is scored as empty."
            )
        return text

    def _reply(self, messages: Messages) -> str:
        text, is_cut = self._ask(messages)
        if is_cut and text and without_reasoning(text) == text and self._reasons_unmarked:
            text = THINKS + text
        return reply_in(text, self._body.get(self._limit) if is_cut else None)

    @cached_property
    def _reasons_unmarked(self) -> bool:
        """Reasoning that the server's template opened looks like a reply until it is closed."""
        with suppress(InputError):
            text, _ = self._ask([{"role": "user", "content": "Hello."}], **{self._limit: 1024})
            return not text.startswith(THINKS) and without_reasoning(text) != text
        return False

    def _ask(self, messages: Messages, **fields: int) -> tuple[str, bool]:
        """What the model wrote, and whether the limit on tokens stopped it."""
        for tries in range(self._retries):
            try:
                return self._read(self._post(messages, fields))
            except _PassingFault as fault:
                seconds = 2**tries - 1 if fault.seconds is None else fault.seconds
                time.sleep(min(seconds, _LONGEST_WAIT))
        return self._read(self._post(messages, fields))

    def _post(self, messages: Messages, fields: dict[str, int]) -> requests.Response:
        try:
            response = self._session.post(
                self._url,
                json={**self._body, **fields, "messages": messages},
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=self._timeout,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            cause = getattr(error.args[0], "reason", error) if error.args else error
            raise _PassingFault(
                f"{self._url} did not answer ({cause}). Check --chat-url, or raise --chat-timeout "
                "or --chat-retries."
            ) from error
        if response.status_code == 400 and self._give_way(response.text):
            return self._post(messages, fields)
        return response

    def _give_way(self, complaint: str) -> bool:
        """Changes a field that the model refuses, if it was our choice and not the user's."""
        ours = self._body.keys() - self._options.keys()
        if _OLD_LIMIT in ours and _NEW_LIMIT in complaint:
            self._limit, self._body[_NEW_LIMIT] = _NEW_LIMIT, self._body.pop(_OLD_LIMIT)
            return True
        if "temperature" in ours and "temperature" in complaint and not _FLAGGED.search(complaint):
            del self._body["temperature"]
            logging.warning(f"{self._body['model']} refuses temperature 0, so it will sample.")
            return True
        return False

    def _read(self, response: requests.Response) -> tuple[str, bool]:
        status = response.status_code
        if status in (400, 403, 422, 451) and _FLAGGED.search(response.text):
            return "", False  # It would be refused at every try, and the run would never end.
        try:
            if status in _PASSING_FAULTS or (status == 200 and _broke_off(response.json())):
                raise _PassingFault(
                    self._refusal(response, "Try later, or raise --chat-retries."),
                    response.headers.get("Retry-After", ""),
                )
            choice = response.json()["choices"][0]
            content, ending = choice["message"].get("content") or "", choice.get("finish_reason")
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            return "" if ending == "content_filter" else content.strip(), ending == "length"
        except (requests.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
            remedies = {
                401: f"Put a valid key in {KEY_VARIABLE}.",
                400: "Check --chat-model, --chat-options and --knowledge-words.",
            }
            remedy = remedies.get(status, "Check --chat-url and --chat-model.")
            raise InputError(self._refusal(response, remedy)) from error

    def _refusal(self, response: requests.Response, remedy: str) -> str:
        said = response.text.replace(self._key, "[key]") if self._key else response.text
        return f"{self._url} gave no reply (status {response.status_code}: {said!r:.300}). {remedy}"


def _broke_off(answer: Any) -> bool:
    """A gateway may have sent status 200 before its model failed."""
    if answer.get("error"):
        return True
    return bool(_BROKE_OFF.search(answer["choices"][0].get("finish_reason") or ""))


def _seconds_until(retry_after: str) -> float | None:
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None


def _endpoint(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
    except ValueError as error:
        raise InputError(f"--chat-url is no address ({error}). Check it.") from error
    if "@" in parts.netloc:
        raise InputError(f"--chat-url is saved with the results. Put the key in {KEY_VARIABLE}.")
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise InputError(f"--chat-url {url} is no address. Write it as http://HOST:PORT/v1.")
    return parts._replace(path=parts.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE).geturl()


def _json_object(options: str) -> dict[str, Any]:
    try:
        return {**json.loads(options)}
    except (ValueError, TypeError) as error:
        raise InputError(
            f"--chat-options {options} is no JSON object. Write it as '{{\"seed\": 1}}'."
        ) from error
