"""A Hugging Face chat model in this process, or one behind an OpenAI-compatible address."""

import json
import os
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jinja2
import requests
import torch
from parlai.utils import logging

from kgdg_agents.agents.prompted.prompt import THINKS, Messages, reply_in
from kgdg_agents.errors import InputError
from kgdg_agents.files.reasoning import without_reasoning
from kgdg_agents.models.backbones.pretrained import load_chat_model

KEY_VARIABLE = "OPENAI_API_KEY"
_PASSING_FAULTS = (408, 429, *range(500, 600))
_LONGEST_WAIT = 600
# Servers share no code for a prompt that they will not answer, nor for a reply that broke off.
_FLAGGED = re.compile("content.(filter|policy)|flagged|moderation", re.IGNORECASE)
_BROKE_OFF = re.compile("error|abort|insufficient")
_OLD_LIMIT, _NEW_LIMIT = "max_tokens", "max_completion_tokens"
_ROUTE = "/chat/completions"


class LocalChat:
    """Decodes greedily, whatever the model's own settings."""

    def __init__(self, name: str, most_tokens: int, in_bf16: bool, device: str) -> None:
        network, self._tokenizer = load_chat_model(name, "--chat-model")
        self._network = network.to(device, torch.bfloat16 if in_bf16 else torch.float32).eval()
        self._name, self._most_tokens = name, most_tokens
        added = self._tokenizer.added_tokens_decoder.items()
        special = {index: token.content for index, token in added if token.special}
        self._special = re.compile("|".join(map(re.escape, special.values())) or "$^")
        # Those that mark reasoning must stay in the text, to show where the reply starts.
        self._unspoken = {index for index, text in special.items() if without_reasoning(text)}
        # A folder may be trained further under the same name.
        saved = max((file.stat().st_mtime for file in _files_of(name)), default=None)
        self.settings = [name, saved, most_tokens, in_bf16]

    @torch.no_grad()
    def complete(self, messages: Messages) -> str:
        laid_out = self._laid_out(messages)
        ids = self._tokenizer.encode(laid_out, add_special_tokens=False)
        positions = getattr(self._network.config, "max_position_embeddings", None)
        if positions and len(ids) + self._most_tokens > positions:
            raise InputError(
                f"A prompt takes {len(ids)} tokens, and {self._name} has room for {positions} "
                "with its reply. Lower --knowledge-words or --history-size."
            )
        inputs = torch.tensor([ids], device=self._network.device)
        written = self._network.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=self._most_tokens,
            do_sample=False,
            num_beams=1,
            pad_token_id=self._tokenizer.eos_token_id,
        )
        new = written[0, len(ids) :].tolist()
        text = self._tokenizer.decode([token for token in new if token not in self._unspoken])
        opened = THINKS if laid_out.rstrip().endswith(THINKS) else ""
        return reply_in(opened + text, len(new) if len(new) == self._most_tokens else None)

    def _laid_out(self, messages: Messages) -> str:
        system, first, *rest = [{**m, "content": self._as_text(m["content"])} for m in messages]
        try:
            return self._template([system, first, *rest])
        except jinja2.TemplateError:  # Some have no system role.
            joined = f"{system['content']}\n\n{first['content']}"
            return self._template([{**first, "content": joined}, *rest])

    def _template(self, messages: Messages) -> Any:
        return self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )

    def _as_text(self, content: str) -> str:
        """A document that spells the end of a turn must not end one."""
        return self._special.sub(lambda found: f"{found[0][:1]} {found[0][1:]}", content)


def _files_of(name: str) -> list[Path]:
    folder = Path(name).expanduser()
    return list(folder.iterdir()) if folder.is_dir() else []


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
