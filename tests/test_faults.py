from kgdg_agents.metrics.faults import is_empty, only_repeats, stutters


def test_a_reply_without_words_is_empty():
    assert is_empty("") and is_empty(" ... ")
    assert not is_empty("7") and not is_empty("猫")


def test_stutter_is_a_whole_word_twice_in_a_row():
    assert stutters("It is is so.") and stutters("No, no.")
    assert not stutters("It is, it is.") and not stutters("It's s-shaped, the theory says.")


def test_repeating_any_unbroken_part_of_the_evidence_is_a_copy():
    evidence = ["Other.", "Tea is a hot drink, made from leaves."]
    assert only_repeats("tea is a hot drink made from leaves", evidence)
    assert only_repeats("Tea is a hot drink!", evidence)
    assert not only_repeats("Yes, tea is a hot drink.", evidence)
    assert not only_repeats("Tea is a hot drin", evidence)
    assert not only_repeats("", evidence) and not only_repeats("Tea", [])
