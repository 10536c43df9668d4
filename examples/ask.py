"""Ask a trained model a file of questions about a document, and print its replies and evidence."""

import argparse
from pathlib import Path

from kgdg_agents import InputError, load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_file")
    parser.add_argument("document", type=Path)
    parser.add_argument("questions", type=Path, help="A text file with one question a line.")
    arguments = parser.parse_args()

    try:
        questions = arguments.questions.read_text(encoding="utf-8-sig").splitlines()
        chat = load(arguments.model_file).chat(arguments.document)
    except (InputError, OSError) as error:
        parser.error(str(error))
    for question in filter(str.strip, questions):
        reply = chat.reply(question)
        print(f"You: {question}\nBot: {reply.text}")
        for evidence in reply.evidence:
            used = " ".join(piece.text for piece in evidence.marked) or evidence.text
            shown = "quoted" if reply.origin == "quote" or used == reply.text else used
            print(f"     {evidence.source}: {shown}")
        for passage in reply.nearest[:1]:
            print(f"     nearest: {passage.source}: {passage.piece.text}")


if __name__ == "__main__":
    main()
