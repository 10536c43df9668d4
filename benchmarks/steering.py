"""How close ConDDL's reply comes to the reference, when it is given some of its words."""

import random
from dataclasses import replace
from statistics import fmean
from typing import Any

from parlai.core.agents import create_agent
from parlai.core.opt import Opt
from parlai.scripts.eval_model import EvalModel

from kgdg_agents.agents.loading import quiet_log
from kgdg_agents.dialogue import Example
from kgdg_agents.metrics.measures import stutters
from kgdg_agents.research.swaps import read_turns
from kgdg_agents.words import content_words, f1, plain_words


def main() -> None:
    parser = EvalModel.setup_args()
    parser.description = __doc__
    opt = parser.parse_args()
    with quiet_log("error"):
        agent = create_agent(opt, True)
    agent.stop_training()
    examples = [turn.example for turn in read_turns(agent, Opt(opt, batchsize=1))]
    print(f"On {len(examples)} turns:")
    for steer in (_nothing, _one_keyword, _two_thirds):
        scores = []
        for example in examples:
            reference = example.reference or ""
            context = replace(example.context, **steer(reference))
            with agent.in_precision():
                (reply,) = agent.model.reply([Example(context)], agent.search)
            given = context.given_text.replace("___", "")
            has_all = set(plain_words(given)) <= set(plain_words(reply.text))
            scores.append((f1(reply.text, [reference]), has_all, stutters(reply.text)))
        overlap, kept, stuttered = (100 * fmean(each) for each in zip(*scores, strict=True))
        name = steer.__name__.replace("_", " ").strip()
        print(f"{name}: F1 {overlap:.1f}, all words said {kept:.1f}%, stutters {stuttered:.1f}%")


def _nothing(reference: str) -> dict[str, Any]:
    return {}


def _one_keyword(reference: str) -> dict[str, Any]:
    words = content_words(reference)
    return {"keywords": tuple(random.Random(reference).sample(words, min(1, len(words))))}


def _two_thirds(reference: str) -> dict[str, Any]:
    words = reference.split()
    kept = set(random.Random(reference).sample(range(len(words)), round(2 / 3 * len(words))))
    return {"sketch": " ".join(word if at in kept else "___" for at, word in enumerate(words))}


if __name__ == "__main__":
    main()
