"""Which subject a chat is about, and which replies strict mode lets through."""

import pytest

from kgdg_agents.chat.claims import is_supported
from kgdg_agents.chat.document import is_small_talk
from kgdg_agents.chat.subjects import Subjects
from kgdg_agents.dialogue import Piece


class Spelling:
    """A vocabulary in which only these words are commoner with a capital."""

    def encode(self, text):
        is_usual = text[1].isupper() == (text.strip().lower() in {"paris", "oslo", "lisbon"})
        return (1,) if is_usual else (2,)


EVIDENCE = [Piece("Ada paid £1,200 for two boats in Oslo, and did not sell them.", "Kettle K2")]


@pytest.mark.parametrize(
    "reply",
    [
        "Well, I know Ada didn't sell them.",
        "she paid £1,200 for two boats in oslo, but did not sell.",
        "The K2 was Ada's, and she did not sell it.",
    ],
)
def test_a_reply_that_adds_no_claim_passes(reply):
    assert is_supported(reply, EVIDENCE, Spelling())


@pytest.mark.parametrize(
    "reply",
    [
        "Then Bob did not sell them.",
        "she did not sell them in paris.",
        "Paris did not sell them.",
        "She paid £1,300 and did not sell.",
        "She paid $1,200 and did not sell.",
        "She paid £200 and did not sell.",
        "She did not sell three boats.",
        "She did not sell for two years.",
        "She did not pay.",
        "she did not sell the k3.",
        "She would sell them.",
    ],
)
def test_a_changed_name_number_or_negation_fails(reply):
    assert not is_supported(reply, EVIDENCE, Spelling())


def test_a_negation_needs_one_in_the_evidence():
    assert not is_supported("It isn\u2019t safe.", [Piece("It is safe.")], Spelling())
    assert is_supported("Yes, it is safe.", [Piece("It is safe.")], Spelling())


TITLES = ["Kettle K2 > Price", "Kettle K2 > Care", "Kettle K3 > Price", "Lisbon", "Returns"]


@pytest.mark.parametrize(
    ("messages", "allowed"),
    [
        (["What does it cost?"], [0, 1, 2, 3, 4]),
        (["Is the K2 good?"], [0, 1, 4]),
        (["Is the k3 good?", "Thanks.", "What does it cost?"], [2, 4]),
        (["Is the K3 good?", "Is the kettle loud?"], [2, 4]),
        (["Is the K3 good?", "And the K2?"], [0, 1, 4]),
        (["Is the K2 better than the K3?"], [0, 1, 2, 4]),
        (["Is the K2 good?", "Tell me about lisbon."], [3, 4]),
    ],
)
def test_a_name_rules_out_other_names_but_not_general_sections(messages, allowed):
    texts = ["Ten pounds.", "Wipe it.", "Twelve pounds.", "Sunny.", "Post it back."]
    subjects = Subjects(list(map(Piece, texts, TITLES)), Spelling())
    names, _ = subjects.follow(messages)
    assert [place for place, ok in enumerate(subjects.allowed(names)) if ok] == allowed


@pytest.mark.parametrize(
    ("evidence", "reply"),
    [
        ("It opens at 9 pm.", "It opens at 9 am."),
        ("The dose is .5 mg.", "The dose is 5 mg."),
        ("It opens at nine and closes at five.", "It opens at five."),
        ("Adults pay £10 and children pay £5.", "Children pay £10."),
        ("It weighs 2 million tonnes.", "It weighs 2."),
        ("Is the warranty 5 years? It is 2 years.", "The warranty is 5 years."),
        ("Can I use it in Oslo? It only works in Paris.", "It works in Oslo."),
        ("Is it waterproof? No, keep it dry.", "No, it is waterproof."),
        ("Is it waterproof? Yes, down to ten metres.", "It isnt waterproof."),
        ("It was founded by O'Neil.", "It was founded by O'Brien."),
        ("It was founded by Anna.", "Bill founded it."),
        ("Add ½ cup.", "Add ¼ cup."),
        ("She was the first woman.", "She was the twentieth woman."),
    ],
)
def test_the_evidences_own_words_do_not_support_another_claim(evidence, reply):
    assert not is_supported(reply, [Piece(evidence)], Spelling())
    assert is_supported(evidence.rpartition("? ")[2], [Piece(evidence)], Spelling())


@pytest.mark.parametrize(
    ("sections", "message", "allowed"),
    [
        ({"Basic Plan": "Email only.", "Premium Plan": "Call us."}, "The basic plan?", [0]),
        ({"Lisbon office": "Large.", "Oslo office": "Small."}, "In Oslo?", [1]),
        ({"Kettle": "Price: £5", "Toaster": "The price is £9."}, "The toaster?", [1]),
        ({"Kettle K2": "Red.", "Kettle K3": "Blue.", "FAQ": "We ship."}, "The K-3?", [1, 2]),
        ({"Youth in Oslo": "She swam.", "Paris": "She taught."}, "In Paris?", [0, 1]),
        ({"New Lisbon": "Large.", "Oslo": "Small."}, "I have a new car.", [0, 1]),
        ({"Career": "She ran.", "Death": "She died."}, "Her career?", [0, 1]),
    ],
)
def test_which_headings_name_a_thing(sections, message, allowed):
    subjects = Subjects([Piece(text, title) for title, text in sections.items()], Spelling())
    names, _ = subjects.follow([message])
    assert [place for place, ok in enumerate(subjects.allowed(names)) if ok] == allowed


def test_small_talk_asks_for_no_fact():
    assert all(map(is_small_talk, ["Hi, how are you?", "Thanks a lot!", "Tell me more."]))
    assert not any(map(is_small_talk, ["Who is she?", "where is it", "Can I go there today?"]))
