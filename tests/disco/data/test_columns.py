import pytest

from disco.data.columns import suffixes


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        (["No E-Mail", "$10 off", "free delivery!"], ["no_e_mail", "10_off", "free_delivery"]),
        (["No E-Mail", "$10 off", "10% off"], ["no_e_mail", "dollar_10_off", "10_percent_off"]),
        (["0", "5", "-5", "€5"], ["0", "5", "minus_5", "euro_5"]),
        (["-", "A", "A+"], ["minus", "a", "a_plus"]),
    ],
)
def test_a_symbol_is_spelled_out_only_where_it_tells_arms_apart(arms, expected):
    assert suffixes(arms) == dict(zip(arms, expected, strict=True))
