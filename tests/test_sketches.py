"""Sketches: reading one, placing it in a plan, and what the decoder and the person get to see."""

import itertools
import random
import re
from dataclasses import replace

import pytest
import torch
from tiny import EXAMPLES, FACTS, load, replies

from kgdg_agents import InputError
from kgdg_agents.models.conddl import planning, steering
from kgdg_agents.models.conddl.planning import Mark
from kgdg_agents.models.conddl.steering import Given
from kgdg_agents.models.decoding import greedy


def search(decoding, _):
    return greedy(decoding, 8)


def sketched(example, sketch):
    return replace(example, context=replace(example.context, sketch=sketch))


@pytest.fixture(scope="module")
def model(build):
    return build(dual_iterations=0, plan_length=24)


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("Puffins ___ on the cliffs ___", None),
        ("___ tea ___, and milk.", "___ tea ___ , and milk."),
        ("No gap at all.", None),
        ("Call __init__ ___", None),
        ("  Tea______hot \n ___ ___", "Tea ___ hot ___"),
        ("Écrivez </s> <mask> ___", None),
    ],
)
def test_a_sketch_reaches_the_decoder_as_it_was_typed(model, typed, shown):
    sketcher = model.generator.sketcher
    composed = sketcher.compose(steering.from_sketch(typed, model.tokenizer))
    assert sketcher.as_text(composed) == (shown or typed)


def test_keywords_are_a_sketch_with_gaps_around_them(model):
    keywords = steering.from_keywords(["tea", "hot milk"], model.tokenizer)
    sketch = steering.from_sketch("___ tea ___ hot milk ___", model.tokenizer)
    assert replace(keywords, spellings=()) == sketch


@pytest.mark.parametrize(
    ("planned", "offered"),
    [
        ("Pu can ___ cliffs below ___", "___ cliffs below ___"),
        ("puffins ___ nest nest ___ tower .", "Puffins nest ___ tower."),
        ("", "___"),
    ],
)
def test_the_sketch_that_is_offered_has_whole_words_of_the_reply(planned, offered):
    reply = "Puffins nest on the cliffs below the tower."
    assert steering.editable_sketch(reply, planned) == offered


class Scripted:
    """A decoder that likes each token as far as it goes on with one of some texts."""

    def __init__(self, model, *texts):
        self.end, self.size = model.generator.words.eos, len(model.generator.words.table)
        self.texts, self.rows = [(*model.tokenizer.encode(t), self.end) for t in texts], [()]

    def logits(self):
        logits = torch.zeros(len(self.rows), self.size)
        for (row, said), (rank, text) in itertools.product(
            *map(enumerate, (self.rows, self.texts))
        ):
            if text[: len(said)] == said:
                logits[row, text[len(said)]] = max(logits[row, text[len(said)]], 20 - rank)
        return logits

    def advance(self, parents, tokens):
        self.rows = [(*self.rows[p], t) for p, t in zip(parents, tokens.tolist(), strict=True)]


@pytest.mark.parametrize(
    ("words", "blocked", "expected"),
    [
        ("Tea is ___", "", ["Tea is hot.", "Tea is not cheap."]),
        ("Tea is ___", " hot", ["Tea is not cheap."]),
        ("___ cheap.", "", ["Tea is not cheap."]),
        (["cheap", "not"], "", ["Tea is not cheap."]),
        (["milk"], "", ["Milk is cold."]),
    ],
)
def test_the_search_finds_the_likeliest_texts_with_the_words(model, words, blocked, expected):
    texts = "Tea is hot.", "Tea is not cheap.", "Milk is cold."
    read = steering.from_sketch if isinstance(words, str) else steering.from_keywords
    tokenizer, bans = model.tokenizer, [model.tokenizer.encode(blocked)] * bool(blocked)
    found = steering.ConstrainedSearch(read(words, tokenizer), tokenizer, 30, bans)
    assert list(map(tokenizer.decode, found(Scripted(model, *texts)))) == expected


@pytest.mark.parametrize(
    ("sketch", "liked", "expected"),
    [
        ("It is ___.", ["It is wood.", "It is grey granite."], "It is grey granite."),
        ("It is ___.", ["It is grey.", "It is tall."], "It is tall."),
        ("It is ___ now.", ["It is now.", "It is tall now."], "It is tall now."),
        ("___ it is.", ["Wood it is.", "Grey granite it is."], "Grey granite it is."),
    ],
)
def test_a_gap_holds_one_of_its_phrases_whole(model, sketch, liked, expected):
    given = steering.from_sketch(sketch, model.tokenizer, [["grey granite", "tall"]])
    search = steering.ConstrainedSearch(given, model.tokenizer, 40)
    assert model.tokenizer.decode(search(Scripted(model, *liked))[0]) == expected


def test_whatever_the_decoder_likes_each_gap_has_one_of_its_own_phrases(model):
    fillings = ("tea", "hot milk"), ("£4.50", "9")
    context = replace(EXAMPLES[0].context, sketch="Well ___ costs ___.", fillings=fillings)
    (reply,) = model.reply([replace(EXAMPLES[0], context=context)], search)
    assert re.fullmatch(r"Well (tea|hot milk) costs ?(£4.50|9)\.", reply.text)
    assert not reply.alternatives


def test_a_sketch_that_no_phrase_fits_gets_an_empty_reply(model):
    given = steering.from_sketch("Tea is ___.", model.tokenizer, [[]])
    assert steering.ConstrainedSearch(given, model.tokenizer, 30)(Scripted(model, "Tea.")) == [()]


def test_a_keyword_is_not_the_start_of_a_longer_word(model):
    tokenizer = model.tokenizer
    search = steering.ConstrainedSearch(steering.from_keywords(["ferry"], tokenizer), tokenizer, 30)
    decoder = Scripted(model, "A ferrys boat.", "A ferry boat.")
    assert tokenizer.decode(search(decoder)[0]) == "A ferry boat."


def test_even_an_untrained_model_follows_a_sketch_within_its_length(build):
    model = build(dual_iterations=0, label_truncate=20)
    (reply,) = model.reply([sketched(EXAMPLES[0], "The ferry ___ tea ___ now.")], search)
    assert reply.alternatives
    for text in (reply.text, *reply.alternatives):
        assert re.fullmatch(r"The ferry\b.* tea\b.* now\.", text)


def test_a_sketch_keeps_sure_words_and_has_one_gap_for_each_run_of_others(model):
    sketcher, words = model.generator.sketcher, model.generator.words
    (the,), (a,), (stop,) = map(model.tokenizer.encode, (" the", " a", "."))
    planned = [the, a, a, the, stop, words.eos, words.pad, a]

    def shown(is_sure, fixed=None, starts=()):
        return sketcher.as_text(sketcher.compose(fixed or Given(), starts, planned, is_sure))

    assert shown([1] * 8) == "the a a the."
    assert shown([1, 0, 0, 1, 1, 1, 1, 1]) == "the ___ the."
    assert shown([1, 0, 0, 1, 1, 0, 1, 1]) == "the ___ the. ___"
    assert shown([0] * 8) == ""
    assert shown([1, 0, 0, 0, 0, 1, 1, 1], Given(((the,),)), [3]) == "the ___ the ___"
    assert shown([1] * 8, Given(((the,), (a,)), opens=True, closes=True), [0, 1]) == "the ___ a"


def test_the_placement_is_the_best_of_all_that_keep_the_order():
    rng = torch.Generator().manual_seed(0)
    for opens, _ in itertools.product((False, True), range(10)):
        fixed = Given(((5, 6), (7,), (8, 9)), opens)
        fits = [3 * torch.randn(10 - len(run), generator=rng) for run in fixed.runs]

        def score(starts, fits=fits, fixed=fixed):
            gaps = [starts[1] - starts[0] - 2, starts[2] - starts[1] - 1]
            if min(gaps) < 0 or (fixed.opens and starts[0]):
                return -torch.inf
            cost = sum(0.3 * gap if gap else 2.0 for gap in gaps)
            return sum(fit[start] for fit, start in zip(fits, starts, strict=True)) - cost

        best = max(itertools.product(*(range(len(fit)) for fit in fits)), key=score)
        assert planning.likeliest_starts(fixed, fits) == list(best)


def test_given_words_stay_in_every_step_of_the_plan_and_in_the_sketch(model):
    (reply,) = model.reply([sketched(EXAMPLES[0], "The ferry ___ island ___")], search, traces=True)
    for step in reply.plan:
        text = "".join(word for word, probability in step if probability == 1)
        assert text.startswith("The ferry") and " island" in text
    assert reply.sketch.startswith("The ferry") and " island" in reply.sketch


def test_a_sketch_that_is_longer_than_the_plan_reaches_the_reply_whole(build):
    long = f"{FACTS[0]} ___ {FACTS[2]}"
    (reply,) = build(dual_iterations=0).reply([sketched(EXAMPLES[0], long)], search)
    assert reply.text.startswith(FACTS[0]) and reply.text.endswith(FACTS[2])


def test_a_sketch_reaches_its_own_row_alone(model):
    examples = [sketched(EXAMPLES[0], "___ ferry."), EXAMPLES[1], sketched(EXAMPLES[2], "A ___")]
    together = model.reply(examples, search)
    for example, reply in zip(examples, together, strict=True):
        (alone,) = model.reply([example], search)
        assert (alone.text, alone.sketch) == (reply.text, reply.sketch)
        assert alone.loss.total.item() == pytest.approx(reply.loss.total.item(), rel=1e-4)
    (plain,) = model.reply(EXAMPLES[:1], search)
    assert plain.loss.total.item() != pytest.approx(together[0].loss.total.item(), rel=1e-3)


def test_perplexity_is_that_of_the_empty_sketch_whatever_the_plan(build):
    runs = [{"seed": 1}, {"seed": 2}, {"diffusion_steps": 0}]
    model = build(dual_iterations=0, plan_confidence=0.0)
    results = []
    for changes in runs:
        other = build(dual_iterations=0, plan_confidence=0.0, **changes)
        other.load_state_dict(model.state_dict())
        results.append(other.reply(EXAMPLES, search, traces=True))
    assert len({tuple(reply.plan for reply in each) for each in results}) == len(runs)
    assert len({tuple(reply.loss.total.item() for reply in each) for each in results}) == 1


def test_what_training_draws_fits_its_target(model):
    rng, end = torch.Generator().manual_seed(0), model.generator.words.eos
    shares, texts = [], random.Random(0)
    for _ in range(300):
        text = " ".join(texts.choices(" ".join(FACTS).split(), k=texts.randint(0, 12)))
        target = (*model.tokenizer.encode(text), end)[: texts.choice([6, 99])]
        keywords = steering.draw_keywords(target, model.tokenizer, 24, rng)
        for drawn in (keywords, steering.draw_sketch(target, end, model.tokenizer, rng)):
            starts, stop = drawn.starts_in(target), 0
            for run, start in zip(drawn.runs, starts, strict=True):
                assert start >= stop and target[start : start + len(run)] == run
                stop = start + len(run)
            assert not drawn.opens or starts[0] == 0
            assert not drawn.closes or target[stop:] == (end,)
            marked = model.generator.sketcher.compose(drawn)
            assert sum(mark is Mark.GIVEN for _, mark in marked) == len(drawn)
        shares.append(len(drawn) / len(target))
    assert min(shares) == 0 and max(shares) > 0.9


def test_a_message_takes_a_sketch_and_its_reply_shows_one(trained):
    (reply,) = replies(load(trained), [{"text": "Hi", "knowledge": FACTS, "sketch": "Tea ___"}])
    # Under its own name, or in a self-chat one speaker's sketch would steer the other.
    assert reply["reply_sketch"].startswith("Tea") and "sketch" not in reply


def test_a_chat_takes_a_sketch_for_one_reply(conddl_bot):
    chat = conddl_bot.chat(FACTS, strict=False, evidence_threshold=-1)
    assert conddl_bot.takes_sketches
    assert chat.reply("Eggs?", sketch="Puffins ___ cliffs ___").sketch.startswith("Puffins")
    assert "Puffins" not in chat.reply("Eggs?").sketch


def test_a_reply_that_the_model_did_not_write_shows_no_sketch(conddl_bot):
    reply = conddl_bot.chat(FACTS, strict=True, evidence_threshold=-1).reply("How many eggs?")
    assert (reply.origin, reply.sketch) == ("quote", None)


@pytest.mark.parametrize(
    ("steering", "message"),
    [
        ({"sketch": ["Tea"]}, "Give a string"),
        ({"sketch": "Tea ___", "keywords": ["milk"]}, "a sketch or keywords"),
        ({"sketch": "word " * 40}, "--label-truncate"),
    ],
)
def test_a_sketch_that_cannot_be_followed_is_refused(conddl_bot, steering, message):
    with pytest.raises(InputError, match=message):
        conddl_bot.chat().reply("Hello", **steering)


def test_a_model_that_reads_no_sketch_says_so(dcdial_bot, request):
    with pytest.raises(InputError, match="only ConDDL"):
        dcdial_bot.chat().reply("Hello", sketch="Tea ___")
    old = load(request.path.with_name("fixtures") / "format-1" / "model")
    with pytest.raises(SystemExit, match="did not learn to read a sketch"):
        replies(old, [{"text": "Hello", "sketch": "Tea ___"}])


def test_gaps_as_people_type_them(model):
    def read(sketch):
        return steering.from_sketch(sketch, model.tokenizer)

    for gap in ("__", "_____", "...", "\u2026", "___ ..."):
        assert read(f"It is {gap} long {gap}") == read("It is ___ long ___")
    for whole in ("Call __init__ first.", "Well... no."):
        assert read(whole).runs == (model.tokenizer.encode(whole),)
