"""A chat model behind an OpenAI-compatible address."""

import json
import os
import re
from typing import Any
from urllib.parse import urlsplit

import requests
from parlai.utils import logging
from parlai.utils.misc import warn_once
from requests.adapters import HTTPAdapter, Retry
from requests.exceptions import ChunkedEncodingError

from kgdg_agents.agents.prompted.prompt import CUT_SHORT, Messages
from kgdg_agents.errors import InputError

KEY_VARIABLE = "OPENAI_API_KEY"
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
_FILTERED = re.compile("content_(filter|policy)")
_ROUTE = "/chat/completions"


class RemoteChat:
    def __init__(
        self, name: str, most_tokens: int, url: str, options: str, timeout: float, retries: int
    ) -> None:
        self._url, self._timeout, self._retries = _endpoint(url), timeout, retries
        usual = {"model": name, "temperature": 0, "max_tokens": most_tokens}
        body = usual | _json_object(options)
        self._body: dict[str, Any] = {k: value for k, value in body.items() if value is not None}
        self.settings = [self._url, self._body]
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        retry = Retry(
            retries,
            status_forcelist=_PASSING_FAULTS,
            allowed_methods=["POST"],
            backoff_factor=1,
            raise_on_status=False,
        )
        self._session = requests.Session()
        self._session.mount(self._url, HTTPAdapter(max_retries=retry))

    def complete(self, messages: Messages) -> str:
        """An empty reply is asked for once more, since servers under load give them."""
        if not (text := self._ask(messages) or self._ask(messages)):
            logging.warning(
                f"{self._url} twice gave an empty or filtered reply. It is scored as empty."
            )
        return text

    def _ask(self, messages: Messages) -> str:
        response = self._post(messages)
        if response.status_code == 400 and _FILTERED.search(response.text):
            return ""  # It would be refused at every try, and the run would never end.
        try:
            choice = response.json()["choices"][0]
            content = choice["message"].get("content") or ""
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            text: str = content.strip()
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(self._refusal(response)) from error
        if choice.get("finish_reason") == "length":
            warn_once(CUT_SHORT)
        return text

    def _post(self, messages: Messages, tries: int = 0) -> requests.Response:
        try:
            return self._session.post(
                self._url,
                json={**self._body, "messages": messages},
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=self._timeout,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            # `Retry` has no say once an answer has begun.
            if isinstance(error, ChunkedEncodingError) and tries < self._retries:
                return self._post(messages, tries + 1)
            cause = getattr(error.args[0], "reason", error) if error.args else error
            raise InputError(
                f"{self._url} did not answer ({cause}). Check --chat-url, or raise --chat-timeout "
                "or --chat-retries."
            ) from error

    def _refusal(self, response: requests.Response) -> str:
        remedies = {
            401: f"Put a valid key in {KEY_VARIABLE}.",
            400: "Check --chat-model, --chat-options and --knowledge-words.",
            **dict.fromkeys(_PASSING_FAULTS, "Try later, or raise --chat-retries."),
        }
        remedy = remedies.get(response.status_code, "Check --chat-url and --chat-model.")
        said = response.text.replace(self._key, "[key]") if self._key else response.text
        return f"{self._url} gave no reply (status {response.status_code}: {said!r:.300}). {remedy}"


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
