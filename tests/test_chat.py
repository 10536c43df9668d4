"""The pipeline with its real cross-encoders and a scripted writer, on model-written documents."""

from pathlib import Path

import pytest

from kgdg_agents.chat import verify
from kgdg_agents.chat.cross_encoders import CrossEncoders
from kgdg_agents.chat.fillings import ways_to_fill
from kgdg_agents.chat.index import Index, default_encoder
from kgdg_agents.chat.pipeline import Options, Request, Writer, Written, answer
from kgdg_agents.dialogue import STOCK_FALLBACK, Context, Evidence, Example, Piece, Turn
from kgdg_agents.files.sources import read_given
from kgdg_agents.files.text import Notes

MODELS = CrossEncoders()
CAMPSITE = """
# Heron Campsite

## Contents

- [Rules](#rules)
- [Joining the wifi](#joining-the-wifi)

## Rules

Dogs are not allowed on the beach. The gate is locked at 11 pm.

Guests may not:

- Light fires.
- Fly drones.

## The Willow cabin

The Willow cabin stands by the lake. It sleeps four people. It costs £80 a night.

## The Alder cabin

The Alder cabin stands in the wood. It sleeps six people. It costs £115 a night. It has a sauna.

## Joining the wifi

On Linux, run:

```sh
nmcli  device wifi connect "Heron_5G"
```

## Boats

| Boat | Seats | Hourly hire |
|---|---|---|
| Kayak | 1 | £9 |
| Canoe | 3 | £14 |
"""
FAQ = [
    {"question": "Do you charge for parking?", "answer": "No, the car park is open to all guests."},
    {"question": "When is breakfast served?", "answer": "From seven to ten, in the barn."},
]
SHOP = """
Delivery is free over £60. You can return a tent if it is unused. The shop takes card payments.
The shop was opened in 1962 by Martha Quill, who was a widow. It is closed from June to August.
"""
BOILER = """
# Boiler faults

| Code | Meaning |
|---|---|
| F28 | There is no gas |
| F82 | The fan has stopped |

Alarm 301 means low pressure. Alarm 310 means a frozen pipe. Run it with --purge to clear them.
"""
SEEDS = "name,kind,price\nRed kale,leaf,2.10\nChard,leaf,1.80\nParsnip,root,1.20\nLeek,stem,3.40\n"


def talk(knowledge, *messages, written="Bananas are yellow.", cites=True, general=False, **options):
    def write(examples):
        (example,) = examples
        talk.read.append(example.context)
        cited = tuple(Evidence(piece, 0.5) for piece in example.context.pool[:cites])
        return [Written(written, cited)]

    index, turns, answers = Index(read_given(knowledge, Notes()), default_encoder()), [], []
    steering = {name: options.pop(name) for name in ("sketch", "keywords") if name in options}
    talk.read = []
    for message in messages:
        turns.append(Turn(message))
        example = Example(Context(tuple(turns), index.pieces, **steering))
        request = Request(example, index, Options(**options))
        answers += answer([request], Writer(write, general), MODELS)
        turns.append(Turn(answers[-1].text, True, cited=next(iter(answers[-1].evidence), None)))
    return answers if len(answers) > 1 else answers[0]


def marked(given):
    return [piece.text for item in given.evidence for piece in item.marked]


def test_follow_ups_stay_with_their_subject_until_another_is_named():
    script = {
        "How many people does the Willow cabin sleep?": "four",
        "Thanks! And how much is it?": "£80",
        "What about the Alder?": "£115",
        "Great, thank you.": "welcome",
        "How many does it sleep?": "six",
    }
    for given, expected in zip(talk(CAMPSITE, *script), script.values(), strict=True):
        assert expected in given.text


def test_a_follow_up_is_not_drawn_back_to_the_last_answer():
    text = "The Lark is a tent for two. It weighs 3 kg. It costs £240. It packs small."
    assert "£240" in talk(text, "How much does the Lark weigh?", "And how much is it?")[1].text


def test_a_question_is_not_answered_from_a_sister_section():
    assert "sauna" in talk(CAMPSITE, "Does the Alder have a sauna?").text
    assert "sauna" not in talk(CAMPSITE, "Does the Willow have a sauna?").text


def test_a_short_question_on_a_new_matter_does_not_get_the_last_answer():
    asked = ["Are dogs allowed on the beach?", "Is there a shop?", "Who is the manager?"]
    assert [given.origin for given in talk(CAMPSITE, *asked)] == ["quote", "fallback", "fallback"]


def test_an_open_question_after_another_gets_no_plain_answer():
    mill = "The windmill was raised in 1790. Its sails are of larch. Flour is sold on Fridays."
    asked = ["When is flour sold?", "Who insures the windmill?", "What are its sails made of?"]
    _, unknown, known = talk(mill, *asked)
    assert unknown.text.partition("\n")[0] in (STOCK_FALLBACK, "This may not answer it:")
    assert "larch" in known.text


def test_a_follow_up_keeps_its_row_until_another_is_named():
    table = "# Lamps\n\n| Lamp | Cause | Cure |\n|---|---|---|\n| L1 | No water | Fill the tank |\n"
    table += "| L2 | Scale | Use vinegar |\n| L3 | Too hot | Wait an hour |\n"
    asked = ["What is the cause of L2?", "How can I cure that?", "And L1?", "How do I cure L3?"]
    for given, lamp in zip(talk(table, *asked), ["L2", "L2", "L1", "L3"], strict=True):
        assert marked(given) == [given.evidence[0].piece.text] and lamp in marked(given)[0]
    assert len(marked(talk(table, "Describe the lamps.", "How do I cure them?")[1])) == 3


def test_a_command_keeps_the_remark_after_it_but_not_the_next_command():
    text = "# Storage\n\nTo format a card, type:\n\n```\ncardtool format --all\n```\n\n"
    text += "All photos are lost. There is no undo.\n\n"
    text += "To see the battery, type:\n\n```\npower show\n```\n"
    given = talk(text, "Can I format a card?")
    assert given.text.endswith("format --all\nAll photos are lost. There is no undo.")


def test_a_faqs_yes_to_another_question_is_not_shown():
    text = "# Ferry\n\n## Rules\n\nSmoking is banned. Scooters are refused. Keep to the left.\n\n"
    text += "## FAQ\n\n**Can I take my own lunch?**\n\nYes, on the upper deck.\n"
    for question in ("Can I take my scooter?", "Can I take my own kayak?"):
        assert "Yes" not in talk(text, question).text
    assert "Yes" in talk(text, "Can I bring my own lunch?").text


def test_a_faqs_question_in_other_words_gets_its_answer_under_its_own_question():
    entries = [
        "Do you accept credit cards?\nThe Heron Inn takes all major credit cards.",
        "Do you have any vegetarian options?\nYes, the Heron Inn has a meatless main course.",
        "What are your parking options?\nGuests of the Heron Inn may use the street.",
    ]
    text = "\n\n".join(["# The Heron Inn", *entries])
    asked = [
        "Can I pay by credit card?",
        "Do you do vegetarian food?",
        "Is there anywhere to park?",
    ]
    for question, entry in zip(asked, entries, strict=True):
        assert entry in talk(text, question).text
    assert talk(text, "Do you have live music?").origin == "fallback"
    steered = talk(
        text, asked[2], sketch="Guests may use ___", written="Guests may use the street."
    )
    assert steered.origin == "model" and "not sure" in steered.notes[0]


def test_an_ellipsis_moves_to_what_it_names():
    text = "Install it with:\n\n- Mint, Debian: apt install tea\n- Fedora: dnf install tea"
    first, second = talk(text, "How do I install it on Fedora?", "And on Mint?")
    assert "dnf" in first.evidence[0].piece.text and "apt" in second.evidence[0].piece.text


def test_one_fact_is_marked_in_its_passage_and_the_next_best_are_offered():
    given = talk(CAMPSITE, "How many people does the Alder cabin sleep?")
    assert given.text == "It sleeps six people." and marked(given) == [given.text]
    assert "sauna" in given.evidence[0].text
    assert len({item.text for item in (*given.evidence, *given.nearest)}) == 3
    assert [piece.text for piece in talk.read[0].pool] == [given.text]


def test_a_method_comes_whole_however_long_and_unwritten():
    steps = [f"Turn valve {n} a quarter to the left, and wait for it to hiss." for n in range(16)]
    text = "# Heating\n\nTo bleed the radiators:\n\n" + "".join(f"- {step}\n" for step in steps)
    given = talk(text + CAMPSITE, "How do I bleed the radiators?")
    assert given.text == "\n- ".join(["To bleed the radiators:", *steps]) and not talk.read


@pytest.mark.parametrize(
    ("question", "shown"),
    [
        ("How do I join the wifi?", 'On Linux, run:\nnmcli  device wifi connect "Heron_5G"'),
        ("Can I fly a drone?", "Guests may not:\n- Fly drones."),
        ("How much is it to hire a canoe?", "Boats:\nBoat: Canoe; Seats: 3; Hourly hire: £14"),
    ],
)
def test_commands_lists_and_rows_are_quoted_with_what_completes_them(question, shown):
    given = talk(CAMPSITE, question)
    assert (given.origin, given.text, given.verified) == ("quote", shown, True)


def test_rows_have_their_names_and_come_together_or_not_at_all(tmp_path):
    (path := tmp_path / "seeds.csv").write_text(SEEDS)

    def named(question):
        text = talk(path, question).text
        return [name for name in ("Red kale", "Chard", "Parsnip", "Leek") if name in text]

    assert named("What is the price of chard?") == ["Chard"]
    assert named("Is the price of parsnip lower than that of red kale?") == ["Red kale", "Parsnip"]
    assert named("What is the total price of the leaf kind?") == ["Red kale", "Chard"]
    path.write_text(SEEDS + "".join(f"Cress {n},leaf,1.{n}0\n" for n in range(20)))
    assert talk(path, "What is the total price of the leaf kind?").origin == "fallback"


@pytest.mark.parametrize(
    ("known", "meaning", "unknown"),
    [("F82", "fan", "F88"), ("alarm 310", "frozen", "alarm 311"), ("--purge", "clear", "--flush")],
)
def test_a_name_is_matched_exactly_or_declined(known, meaning, unknown):
    assert meaning in talk(BOILER, f"What does {known} mean?").text
    given = talk(BOILER, f"What does {unknown} mean?")
    assert given.origin == "fallback" and given.nearest


def test_an_amount_is_no_name():
    assert "£60" in talk(SHOP + "Repairs cost over £5.", "Is delivery free over £70?").text


def test_a_question_may_name_its_file(tmp_path):
    for name, rent in [("flat_a", 700), ("flat_b", 910), ("flat_c", 650)]:
        (tmp_path / f"{name}.md").write_text(f"# Lease {rent % 3}{rent}\n\nThe rent is £{rent}.")
    assert "£910" in talk(tmp_path, "What is the rent in flat_b.md?").text
    assert talk(tmp_path, "What is the rent in flat_d.md?").origin == "fallback"
    assert talk(tmp_path, "What is flat_c.md about?").text.endswith("\nThe rent is £650.")


@pytest.mark.parametrize("flag", ["-r", "-R", "--dry-run", "--dry-run-level"])
def test_an_option_gets_its_own_entry(flag):
    flags = ["-r", "-R", "--dry-run-level", "--dry-run"]
    manual = "\n\n".join(f"{name}: The default is {n}." for n, name in enumerate(flags))
    given = talk(manual, f"What is the default for {flag}?")
    assert given.text == f"{flag}: The default is {flags.index(flag)}."


def test_a_bare_option_that_is_found_is_not_declined():
    manual = "-v, --verbose: Say more.\n\n-a, --all: Equivalent to -rlp; keeps owners too."
    assert talk(manual, "what does -a do?").text.startswith("-a, --all")


def test_an_entry_comes_before_a_mention_and_any_part_of_it_has_its_name():
    filler = "The packer reads each file in turn, and writes it to the archive. " * 9
    manual = "OPTIONS\n    -v     What -z does is shown as it does it.\n\n"
    manual += f"    -z     Filter through gzip. {filler}\n\n           Tapes may stall in winter.\n"
    assert talk(manual, "What does -z do?").text.startswith("-z: Filter through gzip.")
    assert talk(manual, "Do tapes stall in winter?").text == "-z:\nTapes may stall in winter."


def test_close_passages_are_all_quoted_under_their_headings_and_none_as_the_answer():
    given = talk(CAMPSITE, "How many people does a cabin sleep?")
    opening, *parts = given.text.split("\n\n")
    assert opening == "One of these may answer it:" and not talk.read
    assert set(parts) == {
        "The Willow cabin:\nIt sleeps four people.",
        "The Alder cabin:\nIt sleeps six people.",
    }
    assert len(marked(given)) == len(given.evidence) == 2 and len(given.nearest) == 1


def test_a_modifier_that_the_documents_lack_is_named():
    text = "The head warden is Ida Marsh. The office opens at nine."
    assert talk(text, "Who is the head warden?").text == "The head warden is Ida Marsh."
    given = talk(text, "Who is the acting head warden?")
    assert given.text.startswith('I did not find "acting". This may not answer it:\n')


def test_an_open_question_is_declined_with_the_nearest_passages():
    given = talk(CAMPSITE, question := "Who owns the campsite?")
    assert (given.text, given.origin, given.evidence) == (STOCK_FALLBACK, "fallback", ())
    assert len(given.nearest) == 3
    assert talk(CAMPSITE, question, strict=False, fallback_reply="Ask Jo.").text == "Ask Jo."


@pytest.mark.parametrize("whole_path", [True, False])
def test_a_threshold_replaces_the_usual_decision(whole_path):
    assert talk(CAMPSITE, "Who rules Peru?", evidence_threshold=-1).evidence
    (cited,) = talk(CAMPSITE, question := "When is the gate locked?").evidence
    assert cited.confidence > 0.9
    for margin, declines in [(-0.01, False), (0.01, True)]:
        options = {"evidence_threshold": cited.score + margin, "whole_path": whole_path}
        assert (talk(CAMPSITE, question, **options).origin == "fallback") == declines


def test_yes_or_no_gets_the_sentence_that_settles_it_and_no_verdict():
    given = talk(SHOP, "Is the shop closed in July?", written="No, it is closed.")
    assert given.text == "It is closed from June to August." and not talk.read
    text = "Dogs are welcome. The bar shuts at ten. Dogs are not welcome in the dining room."
    assert talk(text, "Are dogs welcome?").text == text.replace(" The bar shuts at ten.", "")


def test_a_models_verdict_is_dropped_from_any_answer():
    written = "No, the shop was opened in 1962 by Martha Quill."
    given = talk(SHOP, "Who opened the shop?", written=written)
    assert (given.origin, given.text) == ("model", "The shop was opened in 1962 by Martha Quill.")
    assert talk(SHOP, "Was it opened in 1962?", written=written, keywords=("shop",)).text[0] == "T"


def test_a_faqs_no_stands_under_its_own_question():
    assert talk(FAQ, "What time is breakfast?").text == FAQ[1]["answer"]
    assert talk(FAQ, FAQ[0]["question"]).text == (asked := "\n".join(FAQ[0].values()))
    assert talk(FAQ, "Is parking free?").text == f"This may not answer it:\n{asked}"


@pytest.mark.parametrize(
    ("question", "wrong", "quote"),
    [
        ("When is delivery free?", "Delivery is free.", "Delivery is free over £60."),
        ("When is delivery free?", "Delivery is free over £50.", "Delivery is free over £60."),
        ("What can I return?", "You can return a tent.", "if it is unused."),
        ("Which payments does it take?", "The shop does not take card payments.", "shop takes"),
        ("Who opened the shop?", "The shop was opened in 1962 by Martha Quillon.", "Quill,"),
        ("Who opened the shop?", "The shop was opened in 1962.", "Quill,"),
        ("Who opened the shop?", "", "Quill,"),
    ],
)
def test_a_reply_that_fails_its_check_gives_way_to_its_source(question, wrong, quote):
    given = talk(SHOP, question, written=wrong, evidence_threshold=-1)
    assert given.origin == "quote" and quote in given.text and talk.read
    unchecked = talk(SHOP, question, written=wrong, evidence_threshold=-1, strict=False)
    assert (unchecked.text, unchecked.verified) == (wrong, False)


@pytest.mark.parametrize(
    ("evidence", "right", "wrong"),
    [
        ("We do not post to Spain.", "We don't post to Spain.", "We post to Spain."),
        ("The pool is heated.", "The pool is heated.", "Yes, the pool is heated."),
        ("It opens at 9 pm.", "It opens at 9 pm.", "It opens at 9 am."),
        ("The dose is .5 mg.", "The dose is .5 mg.", "The dose is 5 mg."),
        ("Ada paid £1,200 in Oslo.", "Ada paid £1,200.", "Ada paid $1,200."),
        ("The city has old baths.", "It has old baths.", "The city is a city with old baths."),
        ("Maps are sold here.", "Maps are sold here.", "Maps are sold here and"),
        ("It was founded by Anna.", "Anna founded it.", "Bill founded it."),
        ("Run it with --dry now.", "Run it with --dry.", "Run it with -dry."),
    ],
)
def test_a_claim_must_follow_from_its_source(evidence, right, wrong):
    assert verify.is_supported(right, "", [Piece(evidence)], MODELS)
    assert not verify.is_supported(wrong, "", [Piece(evidence)], MODELS)


@pytest.mark.parametrize("message", ["Hey, good morning!", "ok thanks a million", "Bye now", ""])
def test_a_courtesy_gets_a_stock_reply(message):
    given = talk(CAMPSITE, message, strict=True)
    assert (given.origin, given.evidence, talk.read) == ("stock", (), [])


def test_a_request_for_more_goes_on_from_the_last_evidence():
    _, rest, later = talk(CAMPSITE, "Is the Willow cabin by a lake?", "Tell me more.", "Do go on")
    assert rest.text == "It sleeps four people. It costs £80 a night."
    assert later.text.startswith("The Alder cabin stands")


@pytest.mark.parametrize("message", ["What's all this about?", "Could you summarise the text?"])
def test_an_overview_is_the_title_and_the_opening(message):
    text = "# Bees of the valley\n\nWe counted bees for a year.\n\n## Costs\n\nThis text cost £9."
    assert talk(text, message).text == "Bees of the valley\nWe counted bees for a year."


def test_a_long_message_is_read_at_its_ends_and_finds_its_question():
    given = talk(CAMPSITE, "Some notes of mine. " * 50_000 + "When is the gate locked?")
    assert given.text == "The gate is locked at 11 pm."
    assert len(talk.read[0].turns[-1].text) <= 4000


def test_a_story_before_a_question_does_not_hide_it():
    story = "We arrive late on Friday with two children and a lot of luggage, after a long drive. "
    story += "My partner has to send some files from a Linux laptop that same evening. "
    given = talk(CAMPSITE, story + "When is the gate locked?")
    assert "11 pm" in given.text


def test_a_general_model_reads_three_passages_and_says_what_was_verified():
    question, true = "When is the gate locked?", "The gate is locked at 11 pm."
    given = talk(CAMPSITE, question, written=true, general=True)
    assert (given.origin, given.verified, marked(given)) == ("model", True, [true])
    shown = (*given.evidence, *given.nearest)
    assert len(shown) == 3 and set(talk.read[0].pool) == {p for e in shown for p in e.passage}
    for text in ("The gate is locked at 9 pm.", f"Yes. {true}"):
        given = talk(CAMPSITE, question, written=text, general=True)
        assert (given.text, given.origin, given.verified) == (text, "model", False)
        assert talk(CAMPSITE, question, written=text, general=True, strict=True).text == true
    assert talk(CAMPSITE, question, written=STOCK_FALLBACK, general=True).origin == "fallback"


@pytest.mark.parametrize(
    ("steering", "texts", "chosen", "verified"),
    [
        (
            "It was opened by ___",
            ["It was opened by a bishop.", "It was opened by Martha Quill."],
            1,
            True,
        ),
        (
            "Her cat is called ___",
            ["Her cat is called Martha Quill.", "Her cat is called."],
            None,
            True,
        ),
        ("Her cat: ___", ["Her cat: Martha Quill, who was a widow."], None, True),
        ("Delivery is ___", ["Delivery is free.", "Delivery is free over £60."], 1, True),
        ("You can return ___", ["You can return a tent."], None, True),
        (
            "I will ask Ada. It is ___",
            ["I will ask Ada. It is closed from June to August."],
            0,
            False,
        ),
        ("Yes, it was opened in ___", ["Yes, it was opened in 1962."], 0, False),
        (("famous",), ["The famous shop was opened in 1962 by Martha Quill."], None, True),
        (
            ("famous",),
            ["Famous.", "The famous shop was opened in 1962 by Martha Quill, who was a widow."],
            1,
            False,
        ),
        (("famous",), ["The famous shop was opened in 1926 by Martha Quill."], None, True),
    ],
)
def test_the_first_filling_that_follows_is_taken_or_else_a_quote(steering, texts, chosen, verified):
    words = {"sketch" if isinstance(steering, str) else "keywords": steering}
    question = "When was it opened, and when is it closed?"
    index = Index(read_given(SHOP, Notes()), default_encoder())
    example = Example(Context((Turn(question),), index.pieces, **words))
    writer = Writer(lambda _: [Written(texts[0], fields={"alternatives": texts[1:]})])
    for strict in (None, True):
        request = Request(example, index, Options(strict=strict), range(len(index.pieces)))
        (given,) = answer([request], writer, MODELS)
        if chosen is None or (strict and not verified):
            assert given.origin == "quote" and "quoted" in given.notes[0]
        else:
            assert (given.text, given.verified) == (texts[chosen], verified)
            assert given.pinned and bool(given.notes) != verified and not given.dropped


def test_a_gap_filled_from_a_list_keeps_the_denial_over_the_list():
    read = [piece for piece in read_given(CAMPSITE, Notes()) if piece.title.endswith("Rules")]
    assert not verify.steered_is_supported("Guests may fly drones.", "", read, MODELS, "Guests may")


@pytest.mark.parametrize(
    ("written", "origin"),
    [
        ("Sadly, a frayed cable may cause a blank screen.", "model"),
        ("A cheap cable may cause a blank screen.", "quote"),
    ],
)
def test_a_keyword_that_the_evidence_lacks_may_join_its_words_but_replace_none(written, origin):
    keywords = tuple(word for word in ("sadly", "cheap") if word in written.lower())
    text = "A frayed cable may cause a blank screen."
    given = talk(text, "What may cause a blank screen?", keywords=keywords, written=written)
    assert given.origin == origin


@pytest.mark.parametrize(
    ("sketch", "filling", "is_true"),
    [
        ("A scone costs ___", "£7, and children enter free.", False),
        ("The urn weighs ___", "9 litres.", False),
        ("The urn weighs ___", "two kilos.", True),
        ("Adults pay ___", "£7, and children enter free.", True),
        ("The cafe is run by ___", "Bo Lind.", False),
        ("The cafe's designer was ___", "Bo Lind.", True),
        ("The urn is heavy because ___", "the cafe sells scones.", False),
    ],
)
def test_a_filling_must_follow_with_the_words_around_it(sketch, filling, is_true):
    text = "Adult tickets cost £7, and children enter free. The cafe sells scones. "
    text += "The cafe was designed by Bo Lind and is run by Ada Holt. "
    read = read_given(f"{text}The urn holds 9 litres. It weighs two kilos.", Notes())
    reply = sketch.replace("___", filling)
    assert verify.steered_is_supported(reply, "", read, MODELS, sketch) == is_true
    assert not verify.model_part_is_supported(reply, "", read, MODELS, Context(sketch=sketch))


APP = "If the drive is unplugged while an app is running, the app is terminated."
FRIEND = "Before Turing can confess his love, Christopher dies unexpectedly from tuberculosis."


@pytest.mark.parametrize(
    ("text", "reply", "is_true"),
    [
        (APP, "The app stops when the drive is unplugged.", True),
        (APP, "The app is deleted when the drive is unplugged.", False),
        (FRIEND, "Turing dies from tuberculosis.", False),
        ("Entry is free for children under 12.", "Entry is free for children.", False),
        (
            "Dogs are allowed on deck only if they are on a lead.",
            "Dogs are allowed on deck.",
            False,
        ),
    ],
)
def test_a_steered_reply_keeps_the_meaning_of_its_source(text, reply, is_true):
    read = read_given(text, Notes())
    assert verify.steered_is_supported(reply, "", read, MODELS, reply) == is_true


def all_of(text):
    pieces = read_given(text, Notes())
    return Evidence(pieces[0], 1.0, passage=pieces, marked=pieces)


def test_a_gap_is_filled_from_the_sentence_that_the_sketch_is_about():
    text = "You pay while the pump runs. You cannot move the pump if the valve is open."
    context = Context(sketch="If ___, you cannot move it.")
    (phrases,) = ways_to_fill(context, all_of(text), "Why?", MODELS)[0].fillings
    assert "the valve is open" in phrases and "the pump runs" not in phrases


@pytest.mark.parametrize("gap", ["___", "...", "__"])
def test_a_gap_may_hold_only_whole_phrases_of_one_sentence(gap):
    text = 'The "Sea Hare" ferry (Ada\'s boat) sails to New York for £4.50. It is not well-built.'
    context = Context(sketch=f"The ferry is {gap}")
    context = ways_to_fill(context, all_of(text), "Why?", MODELS)[0]
    (phrases,) = map(set, context.fillings)
    assert context.sketch == "The ferry is ___."
    assert {'"Sea Hare"', "Ada", "(Ada's boat)", "to New York", "£4.50", "well-built"} <= phrases
    broken = {
        "is not",
        "York",
        "New",
        "£4",
        "50",
        "well",
        '"Sea Hare',
        "boat) sails",
        "sails to",
        "£4.50. It",
    }
    assert not phrases & broken and not any("ferry" in phrase for phrase in phrases)


def test_the_reader_has_the_first_try_at_a_subject_and_the_second_at_any_other_gap():
    read = all_of("The film was directed by Bo Lind and produced by Ada Holt.")

    def tries(sketch, question):
        ways = ways_to_fill(Context(sketch=sketch), read, question, MODELS)
        return [way.fillings[0] for way in ways]

    first, second = tries("___ directed it.", "Who directed the film?")
    assert first == ("Bo Lind",) and "Ada Holt" in second
    first, second = tries("The producer is ___", "Who produced the film?")
    assert "Bo Lind" in first and second == ("Ada Holt",)
    assert len(tries("It lasts ___", "How long is the film?")) == 1


def test_a_steered_reply_to_a_greeting_states_nothing():
    assert talk(SHOP, "Hello!", sketch="Welcome ___", written="Welcome to you.").origin == "model"
    invented = talk(SHOP, "Hello!", sketch="Tents cost ___", written="Tents cost £5.")
    assert invented.origin == "stock" and "no evidence" in invented.notes[0]


def test_notes_say_that_a_reply_was_replaced_and_which_words_it_lacks():
    steering = {"keywords": ("Four People", "cosy"), "written": "The Willow cabin sleeps 9."}
    given = talk(CAMPSITE, "How many does the Willow cabin sleep?", **steering)
    assert (given.origin, given.dropped, given.pinned) == ("quote", ("cosy",), False)
    assert "quoted" in given.notes[0] and given.notes[1:] == ('The reply leaves out "cosy".',)


def test_the_samples_questions_are_all_answered():
    sample = Path(__file__).parents[1] / "tasks" / "sample"
    answers = talk(sample / "lighthouse.txt", *(sample / "questions.txt").read_text().splitlines())
    for given, word in zip(answers, ["1871", "metres", "Holt", "Sunday", "Puffins"], strict=True):
        assert word in given.text and len(marked(given)) == 1
