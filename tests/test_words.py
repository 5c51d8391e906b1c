import pytest

from sla_planner.words import as_yaml, duration, format_time, listed, number, percent, printable, quoted


@pytest.mark.parametrize(
    ("share", "down", "up"),
    [
        (0.9496, "94.9%", "95.0%"),
        (0.95, "95.0%", "95.0%"),
        (0.29, "29.0%", "29.0%"),  # 0.29 * 100 is 28.999...
        (0.99949, "99.94%", "99.95%"),
        (0.999999, "99.99%", "100.00%"),
        (0.00001, "0.00%", "0.01%"),
        (0, "0.0%", "0.0%"),
        (1, "100.0%", "100.0%"),
    ],
)
def test_attainment_is_rounded_down_and_misses_up(share, down, up):
    assert (percent(share), percent(share, up=True)) == (down, up)


def test_a_duration_is_in_the_largest_unit_that_it_holds_twice():
    shown = {None: "unknown", 0: "0 s", 0.0254: "25.4 ms", 90: "90 s", 240: "4 min", 86_400: "24 h", 172_800: "2 days"}
    assert {seconds: duration(seconds) for seconds in shown} == shown


def test_a_number_has_three_figures_and_no_exponent():
    assert [number(value) for value in (3.89e-15, 0.01234, 9.876, 71_234.6)] == ["0", "0.0123", "9.88", "71,235"]


def test_a_time_is_in_utc():
    assert format_time(1_767_571_215) == "2026-01-05 00:00:15 UTC"


def test_outside_text_cannot_start_a_line_or_move_the_cursor():
    assert printable("a\nb\x1b[2J\u2028\x9b é") == r"a\nb\x1b[2J\u2028\x9b é"
    assert as_yaml({"app": 'a"\n'}) == r'{app: "a\"\n"}'


def test_long_text_and_long_lists_are_cut_short():
    assert quoted("x" * 1000) == f'"{"x" * 200}..."'
    assert [listed(values) for values in ("", "a", "aba", "abc")] == ["", '"a"', '"a" and "b"', '"a", "b" and "c"']
    assert listed("abcdefghij").endswith('"f", "g" and 3 more')
