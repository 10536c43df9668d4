"""The forward and the backward model at inference, from text to text (§3.2)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kgdg_agents.dialogue import Context, Evidence, Example, Piece
from kgdg_agents.models.conddl.config import Settings
from kgdg_agents.models.conddl.generator import Direction, Encoded, Generator, Plan
from kgdg_agents.models.conddl.inputs import Source, SourceLayout
from kgdg_agents.models.conddl.replies import Reply, consensus
from kgdg_agents.models.conddl.tracing import PlanTracer
from kgdg_agents.models.decoding import Search
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.swapping import Swap
from kgdg_agents.models.tensors import generator_for


@dataclass(frozen=True)
class Writer:
    generator: Generator
    layout: SourceLayout
    settings: Settings
    swap: Swap
    # Whether the backward model was trained with plans.
    plans_backward: bool

    def respond(
        self,
        examples: Sequence[Example],
        evidence: Sequence[tuple[Evidence, ...]],
        search: Search | None,
        traces: bool = False,
        drafts: bool = False,
    ) -> list[Reply]:
        """R' = f_FW(U, K). `drafts` are one sample each, and come with their own likelihood."""
        if not examples:
            return []
        generator, tracer = self.generator, PlanTracer() if traces else None
        sources = [
            self.layout.forward(example.context, [item.piece for item in chosen])
            for example, chosen in zip(examples, evidence, strict=True)
        ]
        is_scored = any(example.reference is not None for example in examples)
        if not (search or is_scored or drafts):
            pairs = zip(evidence, sources, strict=True)
            return [Reply("", chosen, source.knowledge_cut, None) for chosen, source in pairs]
        count, samples = len(sources), self.settings.num_samples if search and not drafts else 1
        is_planned = [self.settings.always_plan or bool(source.given) for source in sources]
        plans = (search is not None and any(is_planned)) or not generator.reads_sketches
        encoded, plan, generators = self._plan(sources, Direction.FORWARD, plans, samples, tracer)
        rows = torch.arange(count * samples, device=encoded.ids.device)
        repeated = encoded.rows(rows % count) if samples > 1 else encoded
        texts = self._write(repeated, plan, search, generators) if search else [""] * count
        picked = [row + count * consensus(texts[row::count]) for row in range(count)]
        sketches = generator.sketches(repeated, plan) if generator.reads_sketches else ()
        first_plan, loss = plan and plan.rows(rows[:count]), None
        if is_scored:
            loss = self._loss(encoded, first_plan, [e.reference or "" for e in examples])
        own = self._loss(encoded, first_plan, texts) if drafts else None
        show, tokenizer = generator.sketcher.show, self.layout.tokenizer
        return [
            Reply(
                texts[picked[row]],
                evidence[row],
                sources[row].knowledge_cut,
                loss.rows(slice(row, row + 1)) if loss and example.reference is not None else None,
                plan=tracer.trace(picked[row], tokenizer) if tracer and is_planned[row] else (),
                sketch=show(sketches[picked[row]], sources[row].texts)
                if sketches and is_planned[row]
                else None,
                likelihood=-(own.total[row] / own.count[row]).item() if own else 0.0,
            )
            for row, example in enumerate(examples)
        ]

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
        texts = self._write(encoded, plan, search, generators) if search else []
        summaries = list(self.generator.summarize(encoded, plan)) if self.plans_backward else []
        return texts, self.swap("backward", summaries)

    def _loss(self, encoded: Encoded, plan: Plan | None, texts: Sequence[str]) -> Loss | None:
        """A text's likelihood under one sampled sketch would be no perplexity, so it has none."""
        plan = None if self.generator.reads_sketches else plan
        return self.generator.likelihood(encoded, plan, list(map(self.layout.reply_target, texts)))

    def _plan(
        self,
        sources: Sequence[Source],
        direction: Direction,
        plans: bool,
        samples: int = 1,
        tracer: PlanTracer | None = None,
    ) -> tuple[Encoded, Plan | None, list[torch.Generator]]:
        # Seeded by its own source, an example's noise does not depend on its batch.
        generators = [generator_for(self.settings.seed, source.ids) for source in sources]
        for sample in range(1, samples):
            generators += [generator_for(self.settings.seed, s.ids, sample) for s in sources]
        encoded = self.generator.encode(sources, direction)
        steps = self.settings.diffusion_steps if plans else 0
        plan = self.generator.plan(encoded, generators, steps, tracer)
        if plan and plan.sketches and not self.settings.always_plan:
            # A reply is the same whether or not another in its batch is steered.
            pairs = zip(plan.sketches, encoded.given * samples, strict=True)
            plan = replace(plan, sketches=[sketch if given else () for sketch, given in pairs])
        if plan and direction is Direction.FORWARD and self.swap.is_on("plan"):
            plan = plan.rows(encoded.ids.new_tensor(self.swap("plan", range(len(generators)))))
        return encoded, plan, generators

    def _write(
        self, encoded: Encoded, plan: Plan | None, search: Search, generators: list[torch.Generator]
    ) -> list[str]:
        written = self.generator.write(encoded, plan, search, generators)
        pairs = zip(written, encoded.sources, strict=True)
        return [self.layout.tokenizer.decode(ids, source.texts) for ids, source in pairs]
