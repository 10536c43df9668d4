"""The decoder of section 4.3: a language model with token types, a gate, and a tag."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from kgdg_agents.models.backbones.blocks import BlockModel
from kgdg_agents.models.backbones.causal import LanguageModel, Past
from kgdg_agents.models.dcdial.inputs import InputLayout, Prompt, Segment, Summary, TokenSpan
from kgdg_agents.models.dcdial.prefix_cache import PrefixCache
from kgdg_agents.models.decoding import keeps_rows
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.tensors import pack, pad, unpack

Target = Sequence[int]
# Y_T starts smaller than word embeddings, since the backbone has never seen anything like it.
_SUMMARY_SCALE = 0.3
# The decoder's gate only corrects the encoder's log-odds, since stage 1 sees far more turns.
_CORRECTION_SHARE = 0.1


class Decoder(nn.Module):
    """Reads `document, history, Y_T, CLS`, and then `tag, reply`. The paper has Y_T second.

    CLS and the tag are line breaks with token types of their own, so the vocabulary is unchanged.
    """

    def __init__(
        self, language: LanguageModel, layout: InputLayout, summary_width: int | None, gated: bool
    ) -> None:
        super().__init__()
        self.language, self._line_break = language, layout.line_break
        self._is_summary_last = layout.is_shared
        self._prefixes = PrefixCache(layout.reply_room)
        self.token_types = nn.Parameter(torch.zeros(len(Segment), language.width))
        self.gate = nn.Linear(language.width, 2) if gated else None
        if self.gate:
            nn.init.zeros_(self.gate.weight)
        if summary_width:
            self.from_summary = nn.Linear(summary_width, language.width, bias=False)
            words = language.embed(torch.arange(min(language.vocabulary_size, 1000)))
            scale = _SUMMARY_SCALE * words.std().item()
            nn.init.normal_(self.from_summary.weight, std=scale * summary_width**-0.5)

    def forward(
        self,
        prompts: Sequence[Prompt],
        summaries: Sequence[Summary] | None,
        tags: Tensor,
        targets: Sequence[Target],
    ) -> tuple[Tensor | None, Loss, Tensor]:
        """The gate's logits [B, 2], the replies' loss and their packed states, in one pass."""
        starts = self._embed_prompts(prompts, summaries)
        replies, _ = self._embed_replies(tags, targets)
        parts = zip(starts, replies, targets, strict=True)
        rows = [torch.cat([start, reply[: len(target)]]) for start, reply, target in parts]
        # The state before each reply is the gate's.
        tails = [1 + len(target) for target in targets]
        tokens: list[list[Hashable]] = []
        for index, (prompt, row) in enumerate(zip(prompts, rows, strict=True)):
            spans = self._before_summary(prompt, summaries)
            common = [(span.segment, token) for span in spans for token in span.ids]
            tokens.append([*common, *[index] * (len(row) - len(common))])
        states = self.language(rows, tails, tokens).split(tails)
        gate_logits = self._gate_logits(torch.stack([row[0] for row in states]), summaries)
        packed = torch.cat([row[1:] for row in states])
        return gate_logits, self._loss(packed, targets), packed

    def train(self, mode: bool = True) -> "Decoder":
        if mode:
            self._prefixes.clear()
        return super().train(mode)

    def read(
        self, prompts: Sequence[Prompt], summaries: Sequence[Summary] | None
    ) -> tuple[Tensor | None, Past]:
        """The gate's logits [B, 2], and the cache from which replies are scored and written."""
        rows, language = self._embed_prompts(prompts, summaries), self.language
        if isinstance(language, BlockModel) and PrefixCache.suits(language, len(rows)):
            spans = [self._before_summary(prompt, summaries) for prompt in prompts]
            states, past = self._prefixes.read(language, rows, spans)
        else:
            embeddings = pad_sequence([row.flip(0) for row in rows], batch_first=True).flip(1)
            _, mask = pad([[0] * len(row) for row in rows], 0, embeddings.device)
            states, past = language.extend(embeddings, mask.flip(1), None, tail=1)
        return self._gate_logits(states[:, 0], summaries), past

    def score(self, past: Past, tags: Tensor, targets: Sequence[Target]) -> Loss:
        embeddings, mask = self._embed_replies(tags, targets)
        return self._loss(pack(self.language.look_ahead(embeddings, mask, past), mask), targets)

    def embed_reply(self, ids: Tensor, tags: Tensor) -> Tensor:
        """Embeddings [B, T, D]. Every token of a reply carries its tag."""
        types = self.token_types[Segment.REPLY_WITHOUT_KNOWLEDGE + tags]
        return self.language.embed(ids) + types[:, None]

    def start(self, prompts: Sequence[Prompt], past: Past, tags: Tensor) -> "ReplyDecoding":
        first = torch.full_like(tags, self._line_break)
        return ReplyDecoding(self, [prompt.ids for prompt in prompts], past, tags, first)

    def _before_summary(self, prompt: Prompt, summaries: object) -> tuple[TokenSpan, ...]:
        """All that other turns may have in common with this one."""
        is_history_first = summaries is None or self._is_summary_last
        return (prompt.document, *prompt.history) if is_history_first else (prompt.document,)

    def _embed_prompts(
        self, prompts: Sequence[Prompt], summaries: Sequence[Summary] | None
    ) -> list[Tensor]:
        cls = [TokenSpan(Segment.GATE, (self._line_break,))] if self.gate else []
        rows = []
        for index, prompt in enumerate(prompts):
            parts = [self._embed_span(span) for span in (prompt.document, *prompt.history, *cls)]
            if summaries is not None:
                summary, start = summaries[index], len(self._before_summary(prompt, summaries))
                parts[start:start] = [
                    self.from_summary(summary.states) + self.token_types[Segment.SUMMARY],
                    self._embed_span(TokenSpan(Segment.SUMMARY, summary.recalled)),
                ]
            rows.append(torch.cat(parts))
        return rows

    def _embed_span(self, span: TokenSpan) -> Tensor:
        ids = torch.tensor(span.ids, dtype=torch.long, device=self.language.device)
        return self.language.embed(ids) + self.token_types[span.segment]

    def _embed_replies(self, tags: Tensor, targets: Sequence[Target]) -> tuple[Tensor, Tensor]:
        ids, mask = pad([(self._line_break, *target[:-1]) for target in targets], 0, tags.device)
        return self.embed_reply(ids, tags), mask

    def _gate_logits(self, states: Tensor, summaries: Sequence[Summary] | None) -> Tensor | None:
        if self.gate is None:
            return None
        # GPT-2's last states have a few huge coordinates, which would make training jumpy.
        logits = self.gate(F.layer_norm(states, states.shape[-1:])).float()
        if odds := [summary.gate for summary in summaries or () if summary.gate is not None]:
            return _CORRECTION_SHARE * logits + F.pad(torch.stack(odds)[:, None], (1, 0))
        return logits

    def _loss(self, packed: Tensor, targets: Sequence[Target]) -> Loss:
        ids, mask = pad(targets, 0, packed.device)
        losses = self.language.token_losses(packed, pack(ids, mask))
        return Loss(unpack(losses, mask).sum(1), mask.sum(1))


class ReplyDecoding:
    """Replies in progress, for a search."""

    def __init__(
        self,
        decoder: Decoder,
        sources: Sequence[Sequence[int]],
        past: Past,
        tags: Tensor,
        first: Tensor,
    ) -> None:
        self.sources, self.end = sources, decoder.language.end
        self._decoder, self._past, self._tags = decoder, past, tags
        self.advance(torch.arange(len(tags), device=tags.device), first)

    def logits(self) -> Tensor:
        return self._decoder.language.logits(self._states[:, 0])

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        language = self._decoder.language
        if not keeps_rows(parents, len(self._tags)):
            self._tags, self._past = self._tags[parents], language.rows(self._past, parents)
        embeddings = self._decoder.embed_reply(tokens[:, None], self._tags)
        self._states, self._past = language.extend(embeddings, None, self._past)
