"""Backbones with random weights, small enough to train in seconds, and ways to drive agents."""

import re
import string
from pathlib import Path
from unittest.mock import patch

import kgdg_tasks
import torch
import transformers
from parlai.core.agents import create_agent
from parlai.core.message import Message
from parlai.scripts.eval_model import EvalModel
from parlai.scripts.train_model import TrainModel
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from kgdg_agents.dialogue import Context, Example, Piece, Turn
from kgdg_agents.models.storage.model_file import read_model_file, write_model_file

SAMPLE = Path(kgdg_tasks.__file__).parent / "sample"
FACTS = [
    "A return ticket costs four pounds, and children travel free.",
    "The kettle should be descaled once a month with white vinegar.",
    "A clutch has five or six speckled eggs.",
    "The dough must rest for thirty minutes before it is rolled.",
]
QUESTIONS = [
    "What does a ticket cost?",
    "How do I descale my kettle? It has been a long while since I last did it.",
    "Eggs?",
    "Does the dough have to rest?",
]
ANSWERS = ["It's four pounds.", "Use white vinegar, once a month.", "Five or six.", "Yes, it must."]
POOL = tuple(Piece(fact, title=f"Title {index % 2}") for index, fact in enumerate(FACTS))
EXAMPLES = [
    Example(
        Context(
            (Turn("Hello."), Turn(ANSWERS[index - 1], by_bot=True), Turn(question, pool=POOL)),
            POOL,
            "Us",
        ),
        ANSWERS[index],
        (POOL[index],),
    )
    for index, question in enumerate(QUESTIONS)
]


def _save_tokenizer(folder):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train([str(SAMPLE / "train.jsonl")], trainer)
    tokenizer.add_special_tokens(["<mask>"])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return tokenizer.get_vocab_size()


def save_bart(folder, seed=0):
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 48}
    config = transformers.BartConfig(
        vocab_size=_save_tokenizer(folder),
        d_model=32,
        max_position_embeddings=256,
        init_std=0.2,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
    )
    torch.manual_seed(seed)
    transformers.BartModel(config).save_pretrained(folder)
    return str(folder)


def save_t5(folder, **changes):
    """As Flan-T5 is: gated, with two loud tables, spare rows, and characters that it lacks."""
    tokenizer = Tokenizer(models.Unigram())
    words = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.Sequence(words),
        decoders.Metaspace(),
    )
    trainer = trainers.UnigramTrainer(
        vocab_size=500,
        special_tokens=["<pad>", "</s>", "<unk>"],
        unk_token="<unk>",
        initial_alphabet=sorted(set(string.ascii_letters + string.digits + "-/.,:?!'")),
        show_progress=False,
    )
    text = re.sub(r"[{}<~]", " ", (SAMPLE / "train.jsonl").read_text("utf-8"))
    tokenizer.train_from_iterator([text], trainer)
    tokenizer.add_special_tokens([f"<extra_id_{index}>" for index in reversed(range(100))])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    sizes = {"d_model": 32, "d_kv": 8, "num_heads": 3, "d_ff": 48, "num_layers": 2}
    flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    config = transformers.T5Config(
        vocab_size=tokenizer.get_vocab_size() + 4,
        decoder_start_token_id=0,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=12,
        **sizes | flan | changes,
    )
    torch.manual_seed(0)
    network = transformers.T5ForConditionalGeneration(config)
    with torch.no_grad():
        for name, weight in network.named_parameters():
            is_loud = name.endswith(("o.weight", "shared.weight", "attention_bias.weight"))
            weight *= 10 if is_loud else 1
    if not (flan | changes)["tie_word_embeddings"]:
        network.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(network.shared.weight))
    network.save_pretrained(folder)
    return str(folder)


def save_causal(folder, family="gpt2", **changes):
    ends = {"bos_token_id": 2, "eos_token_id": 2, "initializer_range": 0.2}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    if family != "gpt2":
        sizes |= {"hidden_size": 64, "intermediate_size": 48, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=_save_tokenizer(folder),
        max_position_embeddings=1024,
        **ends | sizes | changes,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def save_sentence_encoder(folder):
    config = transformers.BertConfig(
        vocab_size=_save_tokenizer(folder),
        hidden_size=48,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        pad_token_id=1,
    )
    torch.manual_seed(0)
    network = transformers.BertModel(config)
    with torch.no_grad():  # Leaves a bag of words, so that similar sentences are close.
        network.embeddings.position_embeddings.weight.zero_()
        network.embeddings.token_type_embeddings.weight.zero_()
    network.save_pretrained(folder)
    return str(folder)


def save_cross_encoder(folder, head, labels):
    """BERT for one label, and otherwise RoBERTa, as the default cross-encoders are."""
    config = transformers.AutoConfig.for_model(
        "bert" if len(labels) == 1 else "roberta",
        vocab_size=_save_tokenizer(folder),
        **{"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2},
        **{"intermediate_size": 48, "type_vocab_size": 1, "initializer_range": 0.2},
        id2label=dict(enumerate(labels)),
    )
    torch.manual_seed(0)
    getattr(transformers, f"AutoModelFor{head}").from_config(config).save_pretrained(folder)
    return str(folder)


def as_flags(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


def training_flags(backbones, model_file):
    return [
        *("-m", "kgdg_agents/conddl", "-t", "kgdg:sample"),
        *(("-mf", str(model_file)) if model_file else ()),
        *("--backbone", backbones["backbone"]),
        *("--selector-backbone", backbones["selector_backbone"]),
        *("--plan-length", "12", "--plan-vocabulary", "300", "--label-truncate", "16"),
        *("--diffusion-steps", "3", "--teacher-forcing-updates", "1", "--warmup-updates", "1"),
        *("-bs", "4", "-tstep", "3", "-vme", "4", "--seed", "1", "--meteor", "false"),
        *("--precision", "fp32"),  # The same numbers on every processor.
    ]


def train(backbones, model_file, *flags):
    return TrainModel.main(*training_flags(backbones, model_file), *flags)


def dcdial_flags(backbones, model_file):
    return [
        *("-m", "kgdg_agents/dcdial", "-t", "kgdg:sample"),
        *(("-mf", str(model_file)) if model_file else ()),
        *("--backbone", backbones["backbone"]),
        *("--selector-backbone", backbones["selector_backbone"]),
        *("--encoder-width", "16", "--encoder-heads", "2", "--encoder-layers", "1"),
        *("--label-truncate", "16", "--warmup-updates", "1"),
        *("-bs", "4", "-tstep", "3", "-vme", "4", "--seed", "1", "--meteor", "false"),
        *("--precision", "fp32"),  # The same numbers on every processor.
    ]


def train_dcdial(backbones, model_file, *flags):
    return TrainModel.main(*dcdial_flags(backbones, model_file), *flags)


def write_format_2(path, contents):
    older = {name: value for name, value in contents.items() if name not in ("data", "poolings")}
    with patch("kgdg_agents.models.storage.model_file.FORMAT_VERSION", 2):
        write_model_file(path, "conddl", older)


def updates(model_file):
    """Those that had a finite loss and gradient."""
    return read_model_file(Path(model_file), None, "data")["data"]["amount"]["updates"]


def weights(model_file, prefix=""):
    stored = read_model_file(Path(model_file), "dcdial", "weights")["weights"]
    return {name: tensor for name, tensor in stored.items() if name.startswith(prefix)}


def same_weights(first, second):
    assert first and first.keys() == second.keys()
    return all(torch.equal(first[name], second[name]) for name in first)


def evaluate(model_file, *flags):
    return EvalModel.main("-mf", str(model_file), "-t", "kgdg:sample", *flags)


def load(model_file, *flags):
    opt = EvalModel.setup_args().parse_args(["-mf", str(model_file), *flags])
    return create_agent(opt, requireModelExists=True)


def replies(agent, messages):
    """One batch of one-turn episodes."""
    clones = [agent.clone() for _ in messages]
    pairs = zip(clones, messages, strict=True)
    return agent.batch_act([c.observe(Message(m, episode_done=True)) for c, m in pairs])
