"""The prompted baseline's flags."""

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from kgdg_agents.agents.flags.shared import KNOWLEDGE_PATH_HELP, require
from kgdg_agents.agents.prompted import prompt
from kgdg_agents.agents.prompted.remote import KEY_VARIABLE
from kgdg_agents.errors import InputError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_REPLY_FILE = "kgdg-runs/prompted.replies"


def add_prompted_flags(parser: ParlaiParser) -> None:
    add = parser.add_argument_group("Prompted model").add_argument
    add(
        "--chat-model",
        default=DEFAULT_MODEL,
        help="A Hugging Face chat model or its folder, or the model's name at --chat-url.",
    )
    add(
        "--prompt",
        default=prompt.DEFAULT,
        help="The system message, in which {knowledge} and {topic} are filled in.",
    )
    add(
        "--knowledge-mode",
        choices=["pool", "gold", "none"],
        default="pool",
        help="Show the turn's whole pool, the corpus's answer, or nothing.",
    )
    add("--knowledge-path", type="nonestr", default=None, help=KNOWLEDGE_PATH_HELP)
    add(
        "--knowledge-words",
        type=int,
        default=2500,
        help="A longer pool is cut to its closest sentences by TF-IDF.",
    )
    add("--history-size", type=int, default=16, help="The most turns that the model reads.")
    add("--reply-tokens", type=int, default=96, help="The most tokens, with any reasoning.")
    add(
        "--reply-file",
        default=None,
        help="Keeps an evaluation's replies, so that a second try asks only for the rest. By "
        f"default beside --world-logs, or else {DEFAULT_REPLY_FILE}. `none` keeps none.",
    )
    add("--precision", choices=["fp32", "bf16"], default="fp32", help="For a local model.")
    add("--no-cuda", action="store_true", help="Run a local model on the CPU.")

    add = parser.add_argument_group("Prompted model at an address").add_argument
    add(
        "--chat-url",
        type="nonestr",
        default=None,
        help=f"Such as http://localhost:8000/v1. It is sent the key in {KEY_VARIABLE}, if any.",
    )
    add(
        "--chat-options",
        default="{}",
        help="A JSON object that joins each request. null removes a field, such as temperature.",
    )
    add("--chat-timeout", type=float, default=120.0, help="Seconds to wait for a reply.")
    add("--chat-retries", type=int, default=6, help="Tries after a timeout or a busy server.")


def check_prompted_flags(opt: Opt) -> None:
    if opt.get("model_file"):  # Its flags could name any address, which would be sent the key.
        raise InputError("A prompted model has no model file. Leave out -mf, and see --chat-model.")
    for name in ("knowledge_words", "history_size", "reply_tokens", "chat_timeout"):
        require(opt, name, lambda value: value > 0, "a number above 0")
    require(opt, "chat_retries", lambda value: value >= 0, "0 or more")
    if prompt.KNOWLEDGE not in opt["prompt"] and opt["knowledge_mode"] != "none":
        raise InputError(
            f"--prompt has no {prompt.KNOWLEDGE}, so the model would see none. Add it, or give "
            '--knowledge-mode none. For a prompt in a file, write --prompt "$(cat FILE)".'
        )
    if opt["chat_options"] != "{}" and not opt["chat_url"]:
        raise InputError("--chat-options is for a model at --chat-url. Add that, or leave it out.")
