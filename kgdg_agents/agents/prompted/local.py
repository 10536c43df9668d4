"""A Hugging Face chat model in this process."""

import re
from pathlib import Path
from typing import Any

import jinja2
import torch

from kgdg_agents.agents.prompted.prompt import THINKS, Messages, reply_in
from kgdg_agents.errors import InputError
from kgdg_agents.files.reasoning import without_reasoning
from kgdg_agents.models.backbones.pretrained import load_chat_model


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
