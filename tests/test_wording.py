import pytest

from twindex.wording import visible


@pytest.mark.parametrize("code", [0x1B, 0x9B, 0x61C, 0x200E, 0x200F, 0x202E, 0x2066, 0xDC80])
def test_what_steers_or_reorders_text_is_escaped(code):
    assert visible(f"a{chr(code)}b").isprintable()
