import pytest

from replaybench.report.wording import describe, noun, spell


@pytest.mark.parametrize(
    "key, words",
    [
        ("efc.compensate", "drift compensation of EFC"),
        ("er.joined", "joined switch of ER"),
        ("lwf.temperature", "temperature of LwF"),
        ("first_task.lr", "first task's learning rate"),
    ],
)
def test_an_option_is_named_by_a_noun(key, words):
    assert noun(key) == words


def test_a_value_is_put_in_words_for_its_own_setting_alone():
    assert spell("efc.loss", "pr_ace") == "PR-ACE"
    assert spell("head", "unit") == "linear on unit features"
    assert spell("normalize", "unit") == "unit"


def test_a_switch_is_on_or_off():
    assert describe({"first_task.rotation": False}) == "first task's self-rotation off"
