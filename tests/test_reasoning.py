import pytest

from kgdg_agents.files.reasoning import without_reasoning


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        (" <think>Well,\nso.</think>\n\nOwls hunt.", "Owls hunt."),
        ("Well,\nso.\n</think>\n\nOwls hunt.", "Owls hunt."),
        ("[THINK]Well.[/THINK]Owls hunt.", "Owls hunt."),
        ("<THINK>Well.</THINK>\n<answer> Owls hunt. </answer>", "Owls hunt."),
        ("<|begin_of_thought|>So<|end_of_thought|><|begin_of_solution|>A<|end_of_solution|>", "A"),
        ("<|channel|>analysis<|message|>So.<|end|><|channel|>final<|message|>Owls.", "Owls."),
        ("<think>Well, the user asks", ""),
        ("<think>So.</think>End it with </think>.", "End it with </think>."),
        ("Put it between <think> and </think>.", "Put it between <think> and </think>."),
        (" I think so.\n", " I think so.\n"),
    ],
)
def test_only_the_reply_is_left(text, reply):
    assert without_reasoning(text) == reply
