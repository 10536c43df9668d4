"""Writes a model's backbone, with its adapters merged, as a folder that transformers loads."""

import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from jinja2 import StrictUndefined, Template
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from kgdg_agents.agents.loading import load_agent
from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.errors import InputError
from kgdg_agents.models.backbones.encoder_decoder import encoder_decoder
from kgdg_agents.models.backbones.lora import weights_of
from kgdg_agents.models.backbones.pretrained import (
    load_backbone,
    readable_everywhere,
    rebuild_backbone,
)
from kgdg_agents.models.conddl.inputs import Segment as ConddlSegment
from kgdg_agents.models.dcdial.inputs import Segment as DcdialSegment

_AS_TRANSFORMERS_RUNS = (
    "--precision fp32 --no-cuda --interactive-mode false --whole-path false "
    "--inference greedy --beam-size 1 --beam-context-block-ngram -1"
)
# By the option that is set, the flags under which a model writes with its backbone alone.
_SWITCHED_OFF = {
    "diffusion": "--diffusion-steps 0 --num-samples 1",
    "dual_learning": "--dual-iterations 0",
    "knowledge_classifier": "--use-knowledge always",
    "repeat_block_ngram": "--repeat-block-ngram 0",
}
# The card's example, on which its code is checked against our own.
_EXAMPLE = Context(
    (Turn("Hello."), Turn("Hi there.", by_bot=True), Turn("When is the ferry?")),
    (Piece("The ferry leaves at nine."),),
)


def export(model_file: str, folder: Path, arguments: Sequence[str] = ()) -> list[str]:
    """Returns the modules that could not go along."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is left as it is. Name a new or an empty folder.")
    flags = [*arguments, *_AS_TRANSFORMERS_RUNS.split()]
    agent: Any = load_agent(model_file, flags)
    if (kind := agent.kind) not in ("conddl", "dcdial"):
        raise InputError(f"{model_file} is no ConDDL or DcDial, so it has no backbone to export.")
    if agent.opt.get("rounding") == "parallel":
        raise InputError(
            "Under --rounding parallel the denoiser writes the reply, and transformers cannot run "
            "it. There is no decoder to export, so share the model file itself."
        )
    if agent.opt.get("semantic_encoder"):
        raise InputError(
            "This DcDial's decoder has learned to read its semantic encoder's output in every "
            "input, and transformers cannot run that encoder. Share the model file itself, or "
            "export a model that was trained with --semantic-encoder false."
        )
    if off := " ".join(words for option, words in _SWITCHED_OFF.items() if agent.opt.get(option)):
        agent = load_agent(model_file, [*flags, *off.split()])
    agent.stop_training()
    name, role, built = agent.opt["backbone"], agent.backbone_roles["backbone"], agent.built
    if "backbone" in built.backbone_configs:
        backbone = rebuild_backbone(name, built.backbone_configs["backbone"], role, "")
    else:
        backbone = load_backbone(name, "--backbone", role, built.revisions.get(name))
    backbone.network.config.name_or_path = ""  # It may be a path on this machine.
    with torch.no_grad():
        take = _from_conddl if kind == "conddl" else _from_dcdial
        network, vectors, facts = take(agent.model, backbone.network.config)
        vectors = {segment: vector.clone() for segment, vector in vectors.items()}
    network.generation_config = transformers.GenerationConfig(
        max_new_tokens=agent.label_truncate - 1,
        min_new_tokens=agent.beam_min_length,
        no_repeat_ngram_size=max(agent.beam_block_ngram, 0),
        **facts["tokens"],
    )
    left_out = [text for text, is_there in facts["modules"].items() if is_there]
    left_out += [f"your module `{module}`" for module in agent.model.extra_modules]
    spans = [("knowledge", _EXAMPLE.pool[0].text)]
    spans += [("bot" if turn.by_bot else "partner", turn.text) for turn in _EXAMPLE.turns]
    (ours,) = agent.model.reply([Example(_EXAMPLE)], agent.search)
    spans = spans if ours.evidence or kind == "dcdial" else spans[1:]  # A selector may pick none.
    template = (files(__package__) / "export_card.md").read_text(encoding="utf-8")
    facts |= {"kind": kind, "settings": agent.model.settings, "left_out": left_out, "spans": spans}
    facts["backbone"] = re.sub(r"[^\w./-]", "_", Path(name).name if Path(name).anchor else name)
    facts["flags"] = f"--inference greedy {off}".strip()
    card: Any = Template(template, trim_blocks=True, undefined=StrictUndefined).make_module(facts)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.parent) as scratch:
            network.save_pretrained(scratch)
            _save_tokenizer(backbone.serialized_tokenizer, facts["tokens"], scratch)
            save_file(vectors, f"{scratch}/segments.safetensors")
            Path(scratch, "README.md").write_text(str(card), encoding="utf-8")
            if (theirs := _reply_of(card.code, scratch)) != ours.text:
                raise InputError(
                    f"Nothing was written, since transformers replies {theirs!r} where this model "
                    f"replies {ours.text!r}. Share the model file itself."
                )
            folder.mkdir(exist_ok=True)
            mode = Path(scratch, "README.md").stat().st_mode  # safetensors' files are private.
            for path in list(Path(scratch).iterdir()):
                path.chmod(mode)
                shutil.move(path, folder)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error}. Choose another folder.") from error
    return left_out


def _from_conddl(model: Any, config: Any) -> tuple[Any, dict[str, Tensor], dict[str, Any]]:
    """The network, the vectors that are added to its embeddings, and what the card says."""
    generator, words = model.generator, model.generator.words
    network = transformers.AutoModelForSeq2SeqLM.from_config(
        config, trust_remote_code=False
    ).float()
    # These stacks are laid out as ours are, and hold the new network's own parameters.
    parts = encoder_decoder(network.base_model, model.tokenizer.vocabulary())
    _copy_merged(generator.encoder, parts.encoder(0))
    _copy_merged(generator.rounder.stack, parts.decoder(0))
    parts.words.table.copy_(words.table)
    if not getattr(config, "scale_decoder_outputs", config.tie_word_embeddings):
        network.lm_head.weight = words.outputs
    segments = generator.segment_embedding / words.scale
    vectors = {segment.name.lower(): segments[segment] for segment in ConddlSegment}
    # `Segment.REPLY` marks a reply in the backward model's input. The decoder's tokens get the
    # forward direction's embedding instead.
    vectors["reply"] = generator.direction_embedding[0] / words.scale
    tokens = {"eos_token_id": words.eos, "pad_token_id": words.pad}
    tokens["decoder_start_token_id"] = words.start[0]
    tokens["suppress_tokens"] = sorted({*words.unwritten, words.unknown})
    modules = {
        "the selector, so you choose the knowledge": model.architecture.selects_knowledge,
        "the denoiser, so replies have no plan": model.architecture.diffusion,
        "the dual loop, so no draft re-selects the knowledge": model.architecture.dual_learning,
    }
    layout = {"start": list(words.start), "labelled": parts.reads_instructions}
    return network, vectors, {"tokens": tokens, "modules": modules, **layout}


def _from_dcdial(model: Any, config: Any) -> tuple[Any, dict[str, Tensor], dict[str, Any]]:
    language = model.decoder.language
    network = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False).float()
    _copy_merged(language.network, network)
    types = model.decoder.token_types
    vectors = {
        name: types[DcdialSegment[name.upper()]] for name in ("knowledge", "partner", "bot", "gate")
    }
    vectors["reply"] = types[DcdialSegment.REPLY_WITH_KNOWLEDGE]
    tokens = {"eos_token_id": language.end, "pad_token_id": language.end}
    tokens["bos_token_id"] = language.start
    modules = {
        "the sentence encoder, so you cut long documents, and replies cite nothing": True,
        "the gate, so every reply is told to use the knowledge": model.decoder.gate is not None,
    }
    layout = {"start": [language.start], "line_break": model.layout.line_break}
    layout["has_gate"] = model.decoder.gate is not None
    return network, vectors, {"tokens": tokens, "modules": modules, **layout}


def _copy_merged(ours: nn.Module, theirs: nn.Module) -> None:
    for name, parameter in theirs.named_parameters():
        owner, _, part = name.rpartition(".")
        layer = ours.get_submodule(owner)
        value = (
            weights_of(layer)[0]
            if part == "weight" and hasattr(layer, "bias")
            else getattr(layer, part)
        )
        # GPT-2 stores its linear layers transposed.
        parameter.copy_(value.t() if isinstance(theirs.get_submodule(owner), Conv1D) else value)


def _save_tokenizer(serialized: str, tokens: dict[str, Any], folder: str) -> None:
    """By hand, since transformers 4 cannot read a tokenizer that transformers 5 has saved."""
    spell = tokenizers.Tokenizer.from_str(serialized).id_to_token
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": spell(tokens["eos_token_id"]),
        "pad_token": spell(tokens["pad_token_id"]),
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config, indent=1))
    Path(folder, "tokenizer.json").write_text(readable_everywhere(serialized), encoding="utf-8")


def _reply_of(code: str, folder: str) -> str:
    """Runs the card's code on the written files. A model file puts only numbers in that code."""
    names: dict[str, Any] = {"__name__": "card"}
    exec(code.replace('FOLDER = "."', f"FOLDER = {folder!r}"), names)
    return names["reply"](names["EXAMPLE"])
