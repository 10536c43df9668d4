"""How often a reply has a content word of its reference, with and without it as a keyword."""

import random
from collections import defaultdict
from statistics import fmean

from parlai.core.agents import create_agent
from parlai.core.message import Message
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.scripts.eval_model import EvalModel

from kgdg_agents.agents.host.loading import quiet_log
from kgdg_agents.metrics.measures import stutters
from kgdg_agents.words import content_words, f1, plain_words

_SHOWN = 20


def main() -> None:
    parser = EvalModel.setup_args()
    parser.description = __doc__
    opt = parser.parse_args()
    with quiet_log("warn"):
        agent, teacher = create_agent(opt, True), create_task_agent_from_taskname(opt)[0]
    rng = random.Random(0)
    turns = teacher.num_examples() if opt["num_examples"] < 0 else opt["num_examples"]
    results: dict[str, list[float]] = defaultdict(list)
    # Two agents hear the same dialogue, and only one is given keywords.
    listeners = {"with": agent.clone(), "without": agent.clone()}
    for turn in range(min(turns, teacher.num_examples())):
        message = teacher.act()
        reference = message["eval_labels"][0]
        words = content_words(reference)
        keywords = [rng.choice(words)] if words else []
        for name, listener in listeners.items():
            listener.observe(Message(message, keywords=keywords if name == "with" else []))
            text = listener.act()["text"]
            if keywords:
                results[f"has the word, {name}"].append(keywords[0].lower() in plain_words(text))
                results[f"stutters, {name}"].append(stutters(text))
                results[f"f1, {name}"].append(f1(text, [reference]))
            if turn < _SHOWN:
                print(f"{name} {keywords}: {text}")
    for name, values in sorted(results.items()):
        print(f"{name}: {fmean(values):.1%} of {len(values)} turns")


if __name__ == "__main__":
    main()
