"""The comparisons. Contenders take turns, so that a busy moment slows them all alike."""

import importlib.util
import subprocess
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import transformers

from benchmarks import dialogues, ours, peers
from benchmarks.evaluating import Evaluation
from benchmarks.workers import Result, Worker
from kgdg_agents.agents.dcdial.flags import TURNS_PER_GROUP
from kgdg_agents.models.dcdial.inputs import CUT_DOCUMENT_TOKENS

REPLY_TOKENS = 24
POOL = 60
BATCH = 8
_ROOT = Path(__file__).resolve().parents[1]
_TURNS_OF_A_CHAT = 8
_ZOO = {"conddl": "zoo:kgdg/conddl_wow/model", "dcdial": "zoo:kgdg/dcdial_personachat/model"}


def _table(title: str, results: list[Result]) -> Iterator[str]:
    """Speed is the median, over the jobs, of the first result's time divided by a result's own."""
    yield f"{title}\n\n| | Median seconds | Speed | Peak GB |\n|---|---|---|---|"
    for result in results:
        pairs = zip(results[0].seconds, result.seconds, strict=True)
        speed = median(reference / own for reference, own in pairs)
        seconds = median(result.seconds)
        yield f"| {result.name} | {seconds:.2f} | {speed:.2f}x | {result.peak_gb:.2f} |"


def _model_flags(model: str, options: Namespace) -> list[str]:
    backbone = options.bart if model == "conddl" else options.gpt2
    return [
        *("-m", f"kgdg_agents/{model}", "--backbone", backbone),
        *("--selector-backbone", options.sentence_encoder),
        *("--cuda-graphs", str(options.cuda_graphs)),
    ]


def _reply_flags(model: str, options: Namespace) -> list[str]:
    if options.untrained:
        return _model_flags(model, options)
    return ["-mf", _ZOO[model], "--cuda-graphs", str(options.cuda_graphs)]


def conddl_replies(options: Namespace) -> Iterator[str]:
    corpus = list(islice(dialogues.read(options.conddl_task), options.turns))
    chats = [dialogues.as_chat(each, dialogues.pool_of(each, POOL)) for each in corpus]
    variants = {
        "ConDDL": ([], chats),
        "`--dual-iterations 0`": (["--dual-iterations", "0"], chats),
        "`--precision fp32`": (["--precision", "fp32"], chats),
        "A new pool at every turn": ([], [dialogues.as_chat(each, None) for each in corpus]),
    }
    return _replies("conddl", f"ConDDL, with a pool of {POOL}", variants, options)


def dcdial_replies(options: Namespace) -> Iterator[str]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.gpt2)

    def longest_that_fits(dialogue: dialogues.Dialogue) -> list[dict[str, str]]:
        sections = {
            sum(1 + len(tokenizer.encode(piece["text"])) for piece in pieces): pieces
            for pieces in (message["knowledge"] for message in dialogue)
        }
        fitting = [size for size in sections if size <= CUT_DOCUMENT_TOKENS]
        return sections[max(fitting)] if fitting else []

    # The corpus has each dialogue twice, once from each side.
    corpus = islice(dialogues.read(options.dcdial_task), 0, None, 2)
    chats = [
        dialogues.as_chat(each[:_TURNS_OF_A_CHAT], document)
        for each in islice(corpus, options.turns)
        if (document := longest_that_fits(each))
    ]
    flags = ["--use-knowledge", "always"]  # The costlier case, in which evidence is looked for.
    variants = {
        "DcDial": (flags, chats),
        "`--precision fp32`": ([*flags, "--precision", "fp32"], chats),
    }
    return _replies("dcdial", "DcDial, on one document", variants, options)


def _replies(
    model: str,
    title: str,
    variants: Mapping[str, tuple[list[str], list[dialogues.Chat]]],
    options: Namespace,
) -> Iterator[str]:
    backbone = options.bart if model == "conddl" else options.gpt2
    agents = [
        Worker(name, ours.Chat, _reply_flags(model, options) + flags, REPLY_TOKENS)
        for name, (flags, _) in variants.items()
    ]
    others = [Worker("transformers `generate`", peers.Generate, backbone, REPLY_TOKENS)]
    with TemporaryDirectory() as temporary:
        if options.ctranslate2 and importlib.util.find_spec("ctranslate2"):
            folder = Path(temporary, "model")
            with ProcessPoolExecutor(1, get_context("spawn")) as converter:
                converter.submit(peers.convert, backbone, folder).result()
            others += [
                Worker("CTranslate2 int8", peers.CTranslate2, backbone, REPLY_TOKENS, folder)
            ]
        _wait_for(agents + others)

    lengths: list[int] = []
    turns = zip(*(_turns(chats) for _, chats in variants.values()), strict=True)
    for turn in turns:
        is_running = turn[0][0] > 0  # A chat's first turn reads its knowledge.
        source, *_ = [a.run(m, is_running) for a, (_, m) in zip(agents, turn, strict=True)]
        for peer in others:
            peer.run(source, is_running)
        lengths += [len(source)] * is_running
        if len(lengths) == options.turns:
            break
    about = f"{len(lengths)} replies of {REPLY_TOKENS} tokens"
    about += f", from a median of {median(lengths):.0f}"
    return _table(f"{title}: {about}", [worker.finish() for worker in others + agents])


def _turns(chats: Iterable[dialogues.Chat]) -> Iterator[tuple[int, dict[str, object]]]:
    return (turn for chat in chats for turn in enumerate(chat))


def conddl_training(options: Namespace) -> Iterator[str]:
    flags = [*_model_flags("conddl", options), "--teacher-forcing-updates", "0"]
    name = "ConDDL, with pseudo replies"
    return _training(name, flags, options.conddl_task, options.bart, options)


def dcdial_training(options: Namespace) -> Iterator[str]:
    flags = _model_flags("dcdial", options)
    return _training(
        "DcDial, stage 2", flags, options.dcdial_task, options.gpt2, options, TURNS_PER_GROUP
    )


def _training(
    name: str, flags: list[str], task: str, backbone: str, options: Namespace, group: int = 1
) -> Iterator[str]:
    precision = options.precision
    agent = Worker(name, ours.Training, [*flags, "-t", task, "--precision", precision])
    peer = Worker("A plain transformers loop", peers.Training, backbone, precision)
    batches = dialogues.training_batches(task, 1 + options.updates, BATCH, group)
    _wait_for([agent, peer])
    for index, batch in enumerate(batches):  # The first update makes the optimiser's state.
        peer.run(agent.run(batch, index > 0), index > 0)
    title = f"{name}: {options.updates} updates of {BATCH} turns of {task}, in {precision}"
    return _table(title, [peer.finish(), agent.finish()])


def conddl_evaluation(options: Namespace) -> Iterator[str]:
    return _evaluation("ConDDL", _reply_flags("conddl", options), options.conddl_task, options)


def dcdial_evaluation(options: Namespace) -> Iterator[str]:
    """The release cannot read a new model, so each side makes its own, with replies of one size."""
    sizes = ["--beam-min-length", str(REPLY_TOKENS), "--label-truncate", str(REPLY_TOKENS + 1)]
    flags = [*_model_flags("dcdial", options), *sizes]
    return _evaluation("A new DcDial", flags, options.dcdial_task, options)


def _evaluation(name: str, flags: list[str], task: str, options: Namespace) -> Iterator[str]:
    """Speed is over all batches, since what one batch reads may serve the next."""
    flags = [*flags, "-t", task, "-bs", str(BATCH), "--precision", options.precision]
    with TemporaryDirectory() as temporary:
        checkouts = {"The release": _checkout(options.release, Path(temporary)), "Now": _ROOT}
        workers = []
        for label, path in checkouts.items():
            workers.append(Worker(label, Evaluation, path, flags))
            workers[-1].wait()  # Each installs its own copy of a zoo model, in the same place.
        for index in range(1 + options.batches):  # The first batch loads the metrics.
            reports = [worker.run(1, timed=index > 0) for worker in workers]
            if not index:
                untimed = reports[0][0]
        results = [worker.finish() for worker in workers]
    turns = reports[0][0] - untimed
    yield f"{name}: {turns} turns of {task} in batches of {BATCH}, in {options.precision}\n"
    yield "| | Turns a second | Speed | Peak GB | Perplexity |\n|---|---|---|---|---|"
    for result, (_, perplexity) in zip(results, reports, strict=True):
        seconds = sum(result.seconds)
        speeds = f"{turns / seconds:.2f} | {sum(results[0].seconds) / seconds:.2f}x"
        yield f"| {result.name} | {speeds} | {result.peak_gb:.2f} | {perplexity:.2f} |"


def _checkout(release: str, empty: Path) -> Path:
    if Path(release).is_dir():
        return Path(release).resolve()
    archive = subprocess.run(["git", "-C", _ROOT, "archive", release], stdout=subprocess.PIPE)
    if archive.returncode:
        raise SystemExit(f"--release {release} is neither a folder nor a commit of {_ROOT}.")
    subprocess.run(["tar", "-xf", "-", "-C", empty], input=archive.stdout, check=True)
    return empty


def _wait_for(workers: Iterable[Worker]) -> None:
    for worker in workers:
        worker.wait()
