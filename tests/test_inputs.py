from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from kgdg_agents.dialogue import Context, Piece, Turn
from kgdg_agents.models.conddl.inputs import Segment

TEXTS = st.text(min_size=1, max_size=60)


def test_knowledge_and_history_each_keep_to_their_budget(build):
    layout = build(knowledge_truncate=30, sentence_truncate=12, text_truncate=20).layout

    @settings(derandomize=True, deadline=None, max_examples=60)
    @given(st.lists(st.builds(Piece, TEXTS, TEXTS), max_size=4), st.lists(TEXTS, max_size=6), TEXTS)
    def check(pieces, turns, topic):
        context = Context(tuple(map(Turn, turns)), (), topic)
        history = layout.forward(context, []).ids[1:]
        knowledge = layout.forward(Context(topic=topic), pieces)
        topic_alone = layout.forward(Context(topic=topic), []).ids
        assert len(history) <= 20
        assert len(knowledge.ids) - len(topic_alone) <= 30
        whole = layout.forward(context, pieces)
        assert whole.ids[-len(history) :] == history
        assert whole.knowledge_cut == knowledge.knowledge_cut

    check()


def test_a_sentence_keeps_its_start_and_a_history_its_end(build):
    model = build(sentence_truncate=5, text_truncate=8)
    sentence, turn = "The start of it " + "and on " * 500, "and on " * 500 + "to the very end"
    source = model.layout.forward(Context((Turn("Lost."), Turn(turn))), [Piece(sentence)])
    sentence_ids, turn_ids = model.tokenizer.encode(sentence), model.tokenizer.encode(turn)
    assert source.ids == (0, *sentence_ids[:5], 2, *turn_ids[-7:], 2)
    assert source.knowledge_cut == len(sentence_ids) - 5
    assert Counter(source.segments) == {Segment.KNOWLEDGE: 7, Segment.PARTNER: 8}


def test_only_a_whole_reply_ends_with_the_end_token(build):
    layout = build(label_truncate=6).layout
    assert layout.reply_target("Yes")[-1] == 2
    assert len(cut := layout.reply_target("and on " * 9)) == 6 and 2 not in cut
