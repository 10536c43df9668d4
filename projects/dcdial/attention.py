"""Records where the decoder's last layer looks as it writes a reply's last token (Figure 3).

python -m kgdg_projects.dcdial.attention -mf MODEL -t kgdg:cmu_dog --output attention.json
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from parlai.core.agents import create_agent
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname
from torch import Tensor

from kgdg_agents.agents.dcdial.agent import DcdialAgent
from kgdg_agents.agents.loading import parse_flags
from kgdg_agents.dialogue import Example
from kgdg_agents.errors import InputError, as_command_error
from kgdg_agents.models.backbones.gpt2 import Gpt2
from kgdg_agents.models.dcdial.model import Dcdial
from kgdg_agents.research.jobs import write_record

_FORMAT = 1


@torch.no_grad()
def last_attention(
    model: Dcdial, example: Example, reply: Sequence[int], tag: bool
) -> tuple[Tensor, dict[str, int]]:
    """Weights [heads, positions], and how many positions each part of the input takes."""
    body, summaries = model.decoder.language.body, model.summarise([example])
    assert summaries is not None
    prompt, seen = model.layout.prompt(example.context), list[Tensor]()
    tags = torch.tensor([int(tag)], device=model.decoder.language.device)
    # The fused kernel keeps no weights, so they are made again from its queries and keys.
    with body.h[-1].attn.c_attn.register_forward_hook(lambda _, __, output: seen.append(output)):
        model.decoder([prompt], summaries, tags, [reply])
    queries, keys, _ = seen[0].unflatten(-1, (3, body.config.n_head, -1)).unbind(1)
    scores = torch.einsum("hd,shd->hs", queries[-1], keys) / keys.shape[-1] ** 0.5
    parts = {"document": len(prompt.document.ids)}
    if model.layout.is_shared:
        parts["history"] = len(prompt.ids) - parts["document"]
    parts["Y_T"] = len(summaries[0])
    rest = len(keys) - sum(parts.values()) - len(reply)
    parts["CLS" if model.layout.is_shared else "history"] = rest
    return scores.softmax(-1), parts | {"reply": len(reply)}


def _turns(agent: DcdialAgent, teacher: Any) -> Iterator[dict[str, Any]]:
    for _ in range(teacher.num_examples()):
        message = agent.observe(teacher.act())
        example, reply = message["example"], agent.act()
        if ids := agent.model.tokenizer.encode(reply["text"]):
            opens = reply.get("gate", 1) >= agent.model.settings.gate_threshold
            weights, parts = last_attention(agent.model, example, ids, opens)
            start = sum(list(parts.values())[: list(parts).index("Y_T")])
            yield {
                "example_id": message.get("example_id"),
                "reply": reply["text"],
                "parts": parts,
                "weights": weights.double().round(decimals=5).tolist(),
                "attention_share": weights[:, start : start + parts["Y_T"]].sum(1).mean().item(),
                "position_share": parts["Y_T"] / weights.shape[1],
            }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ParlaiParser(True, True, "Record the attention that DcDial's decoder pays to Y_T.")
    parser.add_argument("--output", required=True, help="A JSON file, which `kgdg report` draws.")
    parser.set_params(datatype="valid", precision="fp32")
    with as_command_error():
        opt = parse_flags(parser, sys.argv[1:] if arguments is None else arguments)
        agent = create_agent(opt, requireModelExists=True)
        is_dcdial = isinstance(agent, DcdialAgent) and agent.model.encoder is not None
        if not (is_dcdial and isinstance(agent.model.decoder.language, Gpt2)):
            raise InputError("-mf must be a DcDial with a semantic encoder, on a GPT-2 backbone.")
        turns = list(_turns(agent, create_task_agent_from_taskname(opt)[0]))
        if not turns:
            raise InputError("The model wrote only empty replies. Train it for longer.")
    shares = {key: fmean(t[key] for t in turns) for key in ("attention_share", "position_share")}
    # A fixed rule, so that nobody picks the turn: the third, which has some history.
    record = {"format": _FORMAT, "turns": len(turns), **shares, "shown": turns[:3][-1]}
    with as_command_error():
        write_record(Path(opt["output"]), record)


if __name__ == "__main__":
    main()
