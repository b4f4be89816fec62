import pytest

from tests.flaws import matrix


@pytest.mark.parametrize("flaw", matrix.FLAWS)
@pytest.mark.parametrize("analysis", matrix.rows())
def test_the_answer_is_right_or_the_flaw_is_named(analysis, flaw):
    found = matrix.outcome(analysis, flaw)
    assert isinstance(found, str) or abs(found) <= matrix.rows()[analysis].tolerance
