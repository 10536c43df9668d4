"""Compares the tags of Eq. 8 with a corpus's own marks of which replies used knowledge.

python -m kgdg_projects.dcdial.label_agreement -t wizard_of_wikipedia -dt valid
"""

import json
import sys
from collections import Counter
from pathlib import Path

import torch
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname

from kgdg_agents.agents.host.history import Conversation
from kgdg_agents.agents.loading import parse_flags
from kgdg_agents.agents.messages import clean, read_gold
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.models.backbones.pretrained import Role, load_backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.dcdial.config import Architecture
from kgdg_agents.models.dcdial.labels import KnowledgeLabeller, read_non_informative


def count_turns(opt: Opt, labeller: KnowledgeLabeller) -> Counter[tuple[bool, bool]]:
    """Turns by (marked as using knowledge, tagged as using knowledge)."""
    teacher, conversation = create_task_agent_from_taskname(opt)[0], Conversation((), -1)
    counts: Counter[tuple[bool, bool]] = Counter()
    for _ in range(teacher.num_examples()):
        message = teacher.act()
        conversation.update_history(message)
        pool = conversation.context().pool
        if (gold := read_gold(message, pool)) is not None:
            reply = clean((message.get("labels") or message["eval_labels"])[0])
            counts[bool(gold), labeller(reply, pool)] += 1
        if message["episode_done"]:
            conversation.reset()
    return counts


def agreement(counts: Counter[tuple[bool, bool]]) -> dict[str, float]:
    turns = counts.total()
    marked = counts[True, True] + counts[True, False]
    if marked in (0, turns):
        raise InputError("This task must mark turns with knowledge and turns without. Try another.")
    tagged = counts[True, True] + counts[False, True]
    agreed = (counts[True, True] + counts[False, False]) / turns
    by_chance = (marked * tagged + (turns - marked) * (turns - tagged)) / turns**2
    return {
        "turns_marked_with_knowledge": marked,
        "of_those_tagged_1": counts[True, True],
        "turns_marked_without": turns - marked,
        "of_those_tagged_0": counts[False, False],
        "agreement": round(agreed, 4),
        "cohen_kappa": round((agreed - by_chance) / (1 - by_chance), 4),
    }


def main() -> None:
    parser = ParlaiParser(description="Check the tags of Eq. 8 against a corpus's marks.")
    parser.add_argument("--selector-backbone", default=Architecture.selector_backbone)
    parser.add_argument("--non-informative-path", help="In place of the built-in list.")
    parser.set_defaults(task="wizard_of_wikipedia", datatype="valid")
    with as_command_error(), torch.no_grad():
        opt = parse_flags(parser, sys.argv[1:])
        opt["include_knowledge_separator"] = True
        path = opt["non_informative_path"]
        utterances = read_non_informative(Path(path)) if path else read_non_informative()
        name = opt["selector_backbone"]
        backbone = load_backbone(name, "--selector-backbone", Role.SENTENCE_ENCODER)
        labeller = KnowledgeLabeller(SentenceEncoder(backbone, trainable=False).eval(), utterances)
        print(json.dumps(agreement(count_turns(opt, labeller))))


if __name__ == "__main__":
    main()
