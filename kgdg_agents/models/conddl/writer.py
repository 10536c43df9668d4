"""The forward and the backward model at inference, from text to text (§3.2)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kgdg_agents.dialogue import Context, Evidence, Example, Piece
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.generator import Direction, Encoded, Generator, Plan
from kgdg_agents.models.conddl.inputs import Segment, Source, SourceLayout
from kgdg_agents.models.conddl.planning import Trace
from kgdg_agents.models.conddl.steering import ConstrainedSearch, Run, editable_sketch
from kgdg_agents.models.decoding import Search
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.swapping import Swap
from kgdg_agents.models.tensors import generator_for
from kgdg_agents.words import f1


@dataclass(frozen=True)
class Generation:
    """A reply as the model gives it. `loss` is that of the example's reference, if it has one."""

    text: str
    evidence: tuple[Evidence, ...]
    knowledge_cut: int
    loss: Loss | None
    reselected: bool = False
    plan: Trace = ()
    # The text, with gaps for what the decoder added to its sketch. None where it read no sketch.
    sketch: str | None = None
    # The next best texts with the given words, in case a check rejects the first.
    alternatives: tuple[str, ...] = ()
    # The text's own log-likelihood for each token, where drafts are ranked.
    likelihood: float = 0.0
    # The reply from the selector's first pick, where the dual loop has looked at it.
    draft: "Generation | None" = None
    # The whole pool by the selector's final scores, where the example has gold to compare it with.
    ranking: tuple[Piece, ...] | None = None

    @property
    def pieces(self) -> list[Piece]:
        return [item.piece for item in self.evidence]


@dataclass(frozen=True)
class Recovered:
    """The knowledge behind a reply: as the backward model writes it, and as found in the pool."""

    generated: str
    evidence: tuple[Evidence, ...]


@dataclass
class Writer:
    generator: Generator
    layout: SourceLayout
    settings: Settings
    swap: Swap
    # Whether the backward model was trained with plans.
    plans_backward: bool
    # The block list, for steered replies. For others, the search that is passed in applies it.
    blocked: Sequence[Run] = ()

    def respond(
        self,
        examples: Sequence[Example],
        evidence: Sequence[tuple[Evidence, ...]],
        search: Search | None,
        traces: bool = False,
        drafts: bool = False,
    ) -> list[Generation]:
        """R' = f_FW(U, K). `drafts` are one sample each, and come with their own likelihood."""
        sources = [
            self.layout.forward(example.context, [item.piece for item in chosen])
            for example, chosen in zip(examples, evidence, strict=True)
        ]
        pairs = zip(evidence, sources, strict=True)
        replies = [Generation("", chosen, source.knowledge_cut, None) for chosen, source in pairs]
        is_scored = any(example.reference is not None for example in examples)
        if not (examples and (search or is_scored or drafts)):
            return replies

        # Plan. Sample s of example e has row s * count + e.
        count, samples = len(sources), self.settings.num_samples if search and not drafts else 1
        generator, tokenizer = self.generator, self.layout.tokenizer
        plans = (search is not None and self.settings.always_plan) or not generator.reads_sketches
        encoded, plan, generators = self._plan(sources, Direction.FORWARD, plans, samples)
        rows = torch.arange(count * samples, device=encoded.ids.device)
        repeated = encoded.rows(rows % count) if samples > 1 else encoded
        sketches = generator.sketches(repeated, plan) if generator.reads_sketches else ()

        # Write, and score.
        written = self._write(repeated, plan, search, generators) if search else [[""]] * count
        texts, references = [each[0] for each in written], [e.reference or "" for e in examples]
        first_plan = plan and plan.rows(rows[:count])
        loss = self._loss(encoded, first_plan, references) if is_scored else None
        own_loss = self._loss(encoded, first_plan, texts) if drafts else None

        for row, (example, reply) in enumerate(zip(examples, replies, strict=True)):
            best = row + count * consensus(texts[row::count])
            reply = replace(reply, text=texts[best], alternatives=tuple(written[best][1:]))
            if loss and example.reference is not None:
                reply = replace(reply, loss=loss.rows(slice(row, row + 1)))
            if own_loss:
                reply = replace(reply, likelihood=-(own_loss.total / own_loss.count)[row].item())
            if plan and traces:
                reply = replace(reply, plan=plan.trace(best, tokenizer))
            if sketches and (self.settings.always_plan or sources[row].given):
                planned = generator.sketcher.as_text(sketches[best], sources[row].texts)
                given = example.context.sketch, *example.context.keywords
                reply = replace(reply, sketch=editable_sketch(reply.text, planned, *given))
            replies[row] = reply
        return replies

    def score(self, context: Context, evidence: Sequence[Piece], replies: Sequence[str]) -> Loss:
        source, plans = self.layout.forward(context, evidence), not self.generator.reads_sketches
        encoded, plan, _ = self._plan([source], Direction.FORWARD, plans)
        targets = [self.layout.reply_target(reply) for reply in replies]
        return self.generator.likelihood_of_each(encoded, plan, targets)

    def knowledge_likelihoods(
        self, contexts: Sequence[Context], replies: Sequence[str], pieces: Sequence[Piece]
    ) -> Tensor:
        """log p_BW(K | U, R), for each token of each piece."""
        sources = list(map(self.layout.backward, contexts, replies))
        encoded = self.generator.encode(sources, Direction.BACKWARD)
        targets = list(map(self.layout.knowledge_target, pieces))
        loss = self.generator.likelihood(encoded, None, targets)
        assert loss is not None
        return -loss.total.float() / loss.count

    def generate_knowledge(
        self, contexts: Sequence[Context], replies: Sequence[str], search: Search | None
    ) -> tuple[list[str], list[Tensor]]:
        """K' = f_BW(U, R): as text if there is a search, and as a vector if Eq. 8 needs one."""
        sources = list(map(self.layout.backward, contexts, replies))
        encoded, plan, generators = self._plan(sources, Direction.BACKWARD, self.plans_backward)
        written = self._write(encoded, plan, search, generators) if search else []
        summaries = list(self.generator.summarize(encoded, plan)) if self.plans_backward else []
        return [each[0] for each in written], self.swap("backward", summaries)

    def _loss(self, encoded: Encoded, plan: Plan | None, texts: Sequence[str]) -> Loss | None:
        """A text's likelihood under one sampled sketch would be no perplexity, so it has none."""
        plan = None if self.generator.reads_sketches else plan
        return self.generator.likelihood(encoded, plan, list(map(self.layout.reply_target, texts)))

    def _plan(
        self, sources: Sequence[Source], direction: Direction, plans: bool, samples: int = 1
    ) -> tuple[Encoded, Plan | None, list[torch.Generator]]:
        # Seeded by its own source, an example's noise does not depend on its batch.
        generators = [generator_for(self.settings.seed, source.ids) for source in sources]
        for sample in range(1, samples):
            generators += [generator_for(self.settings.seed, s.ids, sample) for s in sources]
        encoded = self.generator.encode(sources, direction)
        steps = self.settings.diffusion_steps if plans else 0
        plan = self.generator.plan(encoded, generators, steps)
        if plan and direction is Direction.FORWARD and self.swap.is_on("plan"):
            plan = plan.rows(encoded.ids.new_tensor(self.swap("plan", range(len(generators)))))
        return encoded, plan, generators

    def _write(
        self, encoded: Encoded, plan: Plan | None, search: Search, generators: list[torch.Generator]
    ) -> list[list[str]]:
        """Each row's texts, best first. A row with given words has a search of its own."""
        generator, tokenizer, given = self.generator, self.layout.tokenizer, encoded.given

        def part(rows: list[int]) -> tuple[Encoded, Plan | None]:
            index = encoded.ids.new_tensor(rows)
            return encoded.rows(index), plan and plan.rows(index)

        written: dict[int, Sequence[Sequence[int]]] = {}
        if free := [row for row, words in enumerate(given) if not words]:
            found = generator.write(*part(free), search, [generators[row] for row in free])
            written = {row: [ids] for row, ids in zip(free, found, strict=True)}
        for row in set(range(len(given))) - set(free):
            steered = self._steered_search(encoded.sources[row])
            written[row] = steered(generator.start_rounding(*part([row])))
        return [
            list(dict.fromkeys(tokenizer.decode(ids, source.texts) for ids in written[row]))
            for row, source in enumerate(encoded.sources)
        ]

    def _steered_search(self, source: Source) -> ConstrainedSearch:
        """A model that retells passages should put keywords into the passage's own sentence."""
        retells = self.settings.reads_passages and source.given.spellings
        pairs = zip(source.ids, source.segments, strict=True)
        kept = frozenset(token for token, part in pairs if retells and part == Segment.KNOWLEDGE)
        limit = self.settings.label_truncate - 1
        return ConstrainedSearch(source.given, self.layout.tokenizer, limit, self.blocked, kept)


def consensus(texts: Sequence[str]) -> int:
    """The index of the text with the highest mean F1 against the others. The first wins a tie."""
    if len(texts) == 1:
        return 0
    totals = [
        math.fsum(f1(text, [other]) for j, other in enumerate(texts) if j != i)
        for i, text in enumerate(texts)
    ]
    return totals.index(max(totals))
