"""Ask a trained model a file of questions about a document, and print its replies and evidence."""

import argparse
from pathlib import Path

from parlai.core.agents import create_agent_from_model_file
from parlai.utils import logging


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_file")
    parser.add_argument("document")
    parser.add_argument("questions", type=Path, help="A text file with one question a line.")
    arguments = parser.parse_args()

    logging.set_log_level("ERROR")
    flags = {"knowledge_path": arguments.document, "interactive_mode": True}
    agent = create_agent_from_model_file(arguments.model_file, flags)
    if agent is None:
        parser.error(f"{arguments.model_file}.opt does not exist. Give a trained model's file.")
    for question in arguments.questions.read_text(encoding="utf-8-sig").splitlines():
        agent.observe({"text": question, "episode_done": False})
        reply = agent.act()
        print(f"You: {question}\nBot: {reply['text']}")
        for evidence in reply["evidence"] or ["none"]:
            print(f"     evidence: {evidence}")


if __name__ == "__main__":
    main()
