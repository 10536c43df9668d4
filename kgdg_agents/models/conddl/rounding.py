"""Rounding, p_φ(R | z_0) of Eq. 5: a causal decoder that attends to the source and the plan."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kgdg_agents.models.backbones.attention import KeyValueCache
from kgdg_agents.models.backbones.encoder_decoder import Memory, Stack, Words
from kgdg_agents.models.conddl.inputs import Source
from kgdg_agents.models.conddl.steering import Given, spans
from kgdg_agents.models.decoding import keeps_rows
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.runtime.precision import in_float32
from kgdg_agents.models.tensors import on_host, pack, pad, sent, unpack

# A keyword could go in many places, so the decoder would learn to find it unlikely in each.
_KEYWORD_WEIGHT = 4.0
# How many tokens prompt lookup proposes, by the number of last tokens that match the source.
_LOOKAHEAD = (0, 3, 7, 11)


class Rounder(nn.Module):
    def __init__(self, stack: Stack, words: Words, embeds_plans: bool, waits: bool) -> None:
        super().__init__()
        self.stack, self.words = stack, words
        if embeds_plans:
            self.plan_norm = nn.LayerNorm(words.table.shape[1])
            # Small at first, so that the plan does not drown the states that the decoder knows.
            nn.init.constant_(self.plan_norm.weight, 0.1)
        if waits:
            self.waiting_embedding = nn.Parameter(torch.zeros(words.table.shape[1]))

    def cross_attention_cache(self, states: Tensor, mask: Tensor, plan: Tensor | None) -> Memory:
        if plan is not None:
            placed = self.plan_norm(
                self.stack.place(plan * self.words.scale, len(self.words.start))
            )
            states = torch.cat([states, placed], dim=1)
            mask = torch.cat([mask, mask.new_ones(plan.shape[:2])], dim=1)
        return self.stack.cross_attention_cache(states, mask)

    def read(
        self,
        memory: Memory,
        targets: Sequence[Sequence[int]],
        task: Tensor,
        given: Sequence[Given] = (),
    ) -> tuple[Tensor, Tensor]:
        """The states [B, T, D] that predict the targets, and their mask."""
        rows = [[*self.words.start, *target[:-1]] for target in targets]
        ids, mask = pad(rows, self.words.pad, task.device)
        states = self.stack(self.embed(ids, task, given), mask, memory, causal=True)
        first = len(self.words.start) - 1
        return states[:, first:], sent(on_host(mask)[:, first:], mask.device)

    def embed(self, ids: Tensor, task: Tensor, given: Sequence[Given]) -> Tensor:
        """Replies from their start. A token is marked while its reply lacks a given word."""
        inputs = self.words(ids) + task
        if not any(given):
            return inputs
        ends = task.new_tensor(list(map(Given.tokens_until_said, given, on_host(ids).tolist())))
        is_waiting = torch.arange(1, ids.shape[1] + 1, device=ids.device) < ends[:, None]
        return inputs + is_waiting[..., None] * self.waiting_embedding

    def loss(
        self,
        states: Tensor,
        mask: Tensor,
        targets: Sequence[Sequence[int]],
        stressed: Sequence[Given] = (),
    ) -> Loss:
        ids, _ = pad(targets, self.words.pad, states.device)
        losses = self.words.losses(pack(states, mask), pack(ids, mask))
        weights = torch.ones(mask.shape)
        for row, given in enumerate(stressed):
            for keyword in given.runs if given.is_sparse else ():
                weights[row, spans(keyword, targets[row])[0]] = _KEYWORD_WEIGHT
        return Loss((unpack(losses, mask) * weights.to(mask.device)).sum(1), mask.sum(1))


class RoundingInProgress:
    """The `Decoding` of a rounder, with cached keys and values.

    With `prompt_lookup`, a single reply is scored ahead along the words that it seems to be
    copying. On a CPU, a pass over several tokens costs little more than a pass over one. That only
    saves passes: each token is still chosen from the decoder's own scores.
    """

    def __init__(
        self,
        rounder: Rounder,
        memory: Memory,
        task: Tensor,
        sources: Sequence[Source],
        prompt_lookup: bool = False,
    ) -> None:
        given = [source.given for source in sources]
        self._given = given if any(given) else []
        self._opening = sources
        self.sources: Sequence[Sequence[int]] = [source.ids for source in sources]
        self.end = rounder.words.eos
        self._rounder, self._memory, self._task = rounder, memory, task
        self._cache = KeyValueCache(rounder.stack.depth)
        self._source_of_row = torch.arange(len(sources), device=task.device)
        words = rounder.words
        self._never = torch.tensor(words.unwritten, device=task.device)
        # The unknown token can only be copied, since its characters come from the source.
        lacks = [words.unknown not in sum(source.given.runs, source.ids) for source in sources]
        self._lacks_unknown = torch.tensor(lacks, device=task.device)
        self._written = torch.tensor([words.start] * len(sources), device=task.device)
        self._prompt_lookup = prompt_lookup and len(sources) == 1 and not self._given
        self._reply: list[int] = []
        # Proposed tokens that are in the cache already, each with the scores that follow it.
        self._ahead: list[tuple[int, Tensor]] = []
        self._scores = self._feed(self._written)[:, 0]

    def logits(self) -> Tensor:
        logits = self._scores.clone()
        for row, source in enumerate(self._opening):
            if source.refusal is not None:
                logits[row, source.refusal] = -torch.inf
            if source.openers:
                is_barred = torch.ones_like(logits[row], dtype=torch.bool)
                is_barred[list(source.openers)] = False
                logits[row].masked_fill_(is_barred, -torch.inf)
        lacks_unknown = self._lacks_unknown[self._source_of_row]
        logits[:, self._rounder.words.unknown].masked_fill_(lacks_unknown, -torch.inf)
        return logits.index_fill_(1, self._never, -torch.inf)

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        self._opening = []
        self._prompt_lookup &= len(tokens) == 1
        if self._prompt_lookup:
            self._advance_with_lookup(int(tokens))
            return
        self._drop_lookahead()
        if not keeps_rows(parents, len(self._scores)):
            source_of_row = self._source_of_row[parents]
            if not torch.equal(source_of_row, self._source_of_row):
                self._memory = self._memory.rows(parents)
            self._source_of_row, self._cache = source_of_row, self._cache.rows(parents)
        if self._given:
            self._given = [self._given[parent] for parent in parents.tolist()]
            self._written = torch.cat([self._written[parents], tokens[:, None]], dim=1)
        self._scores = self._feed(tokens[:, None])[:, 0]

    def _advance_with_lookup(self, token: int) -> None:
        self._reply.append(token)
        if not self._ahead or self._ahead[0][0] != token:
            self._drop_lookahead()
            ids = [token, *look_up(self._reply, self.sources[0])]
            scores = self._feed(self._written.new_tensor([ids]), len(ids))
            self._ahead = list(zip(ids, scores.unbind(1), strict=True))
        _, self._scores = self._ahead.pop(0)

    def _drop_lookahead(self) -> None:
        self._cache.length -= len(self._ahead)
        self._ahead = []

    def _feed(self, ids: Tensor, tail: int = 1) -> Tensor:
        """The scores [rows, tail, V] after each of the last tokens."""
        needed = self._written if self._given else ids
        inputs = self._rounder.embed(needed, self._task, self._given)[:, -ids.shape[1] :]
        states = self._rounder.stack.extend(inputs, self._memory, self._cache)[:, -tail:]
        with in_float32(states.device):
            return self._rounder.words.logits(states.float().flatten(0, 1)).unflatten(0, (-1, tail))


def look_up(reply: Sequence[int], source: Sequence[int]) -> Sequence[int]:
    """What follows in the source after its first, longest match with the end of the reply."""

    def matched(end: int) -> int:
        pairs = list(zip(reversed(reply), reversed(source[:end]), strict=False))
        return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))

    ends = [index + 1 for index, token in enumerate(source) if token == reply[-1]]
    end = max(ends, key=matched, default=0)
    return source[end : end + _LOOKAHEAD[min(matched(end), len(_LOOKAHEAD) - 1)]]
