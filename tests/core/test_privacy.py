import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.privacy import anonymous, without_secrets
from app.jobs.help_report import help_report
from tests.support.logs import diagnose, trace

PLACES = (r"C:\Users\{}\AppData\x.py", r"home is C:\Users\{}", "/media/{}/disk/x", "/run/media/{}/x", "'/home/{}'")
NAMES = ("Sean O'Brien", "Anna Smith", "annasmith", "José Núñez-Ibáñez", "Иван Петров", "张三", "jean.dupont")


@pytest.mark.parametrize("name", NAMES)
def test_a_report_holds_no_part_of_a_name(name):
    for place in PLACES:
        report = help_report(diagnose(trace(f"ValueError: {place.format(name)}", "/x.py")))
        assert "ValueError" in report
        assert not any(part in report for part in name.replace("'", " ").split() if len(part) > 1)


@given(st.lists(st.from_regex(r"Q[a-z]{3,8}", fullmatch=True), min_size=1, max_size=3), st.sampled_from(" -'."))
def test_a_name_that_one_path_gives_away_goes_everywhere(words, joint):
    text = anonymous(f"C:\\Users\\{joint.join(words)}\\x.py\nD:\\{words[-1]}_AI\\main.py")
    assert text == "C:\\Users\\***\\x.py\nD:\\***_AI\\main.py"


def test_our_own_log_keeps_paths_and_loses_secrets():
    text = "C:\\Users\\Ann\\x http://ann:pw@127.0.0.1/a?token=abc hf_0123456789"
    assert without_secrets(text) == "C:\\Users\\Ann\\x http://***@127.0.0.1/a?token=*** ***"
