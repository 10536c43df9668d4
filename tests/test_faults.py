from kgdg_agents.metrics.measures import is_empty, loops, stutters
from kgdg_agents.words import only_repeats


def test_a_reply_without_words_is_empty():
    assert is_empty("") and is_empty(" ... ")
    assert not is_empty("7") and not is_empty("猫")


def test_stutter_is_a_whole_word_twice_in_a_row():
    assert stutters("It is is so.") and stutters("No, no.")
    assert not stutters("It is, it is.") and not stutters("It's s-shaped, the theory says.")
    assert not stutters("I love it. It costs 1,000,000, or 5.5.")


def test_a_loop_is_a_phrase_twice_in_a_row_or_three_words_three_times():
    assert loops("Well, I like it. I like it!") and loops("so good so good")
    assert loops("I like to ski, I like to run and I like to swim.")
    assert not loops("No, no.") and not loops("I like to ski, and I like to run.")


def test_repeating_any_unbroken_part_of_the_evidence_is_a_copy():
    evidence = ["Other.", "Tea is a hot drink, made from leaves."]
    assert only_repeats("tea is a hot drink made from leaves", evidence)
    assert only_repeats("Tea is a hot drink!", evidence)
    assert not only_repeats("Yes, tea is a hot drink.", evidence)
    assert not only_repeats("Tea is a hot drin", evidence)
    assert not only_repeats("", evidence) and not only_repeats("Tea", [])
