import pytest

from jaxsched.report.plots.labels import fit_label


@pytest.mark.parametrize(
    ("name", "width", "height", "expected"),
    [
        ("decode_frames", 100, 25, ("decode_frames", 8, 0)),
        ("decode_frames", 45, 25, ("decode_\nframes", 8, 0)),
        ("decode_frames", 55, 10, ("decode_frames", 6, 0)),
        ("t123", 8, 25, ("t123", 6, 90)),
        ("decode_frames", 10, 25, None),
    ],
)
def test_the_most_readable_form_that_fits(name, width, height, expected):
    assert fit_label(name, width, height, (8, 6), may_turn=True) == expected


def test_a_name_that_cannot_wrap_loses_its_middle():
    text = fit_label("a" * 500 + "42", 50, 25, (8, 6), may_turn=False).text
    assert 9 <= len(text) <= 15 and "a…a" in text and text.endswith("42")
