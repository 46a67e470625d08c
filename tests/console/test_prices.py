import pytest

from stepward_infra.documents import DocumentError
from stepward_infra.reports.prices import PLACEHOLDER, Prices, load_prices


def test_a_file_overrides_only_what_it_names(tmp_path):
    assert load_prices(tmp_path) == Prices()
    (tmp_path / "prices.yaml").write_text("transitions: 30\nmodels:\n  small: {input: 0.5, output: 2}\n")
    prices, usage = load_prices(tmp_path), {"input": 2_000_000, "output": 1_000_000}
    assert (prices.transitions, prices.write_units) == (30, Prices().write_units)
    assert prices.of_counts({"transitions": 2, "express_executions": 1, "dynamodb_requests": 9}) == 61
    assert prices.of_tokens("small", usage) == 3
    assert prices.of_tokens("other", usage) == 2 * PLACEHOLDER.input + PLACEHOLDER.output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("read_units: 1\ntransitons: 1", ":2: transitons: unknown key; did you mean 'transitions'"),
        ("transitions: $25", ":1: transitions: must be the price"),
        ("transitions: -1", "transitions: must be the price"),
        ("express_gb_seconds: free", "express_gb_seconds: must be the price"),
        ("transitions: true", "transitions: must be the price"),
        ("models:\n  small: {input: 1}", ":2: models.small.output: must be the price"),
        ("models:\n  small: 3", "models.small: must be a mapping"),
        ("- 1", "the file: must be a mapping"),
    ],
)
def test_a_slip_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "prices.yaml").write_text(text)
    with pytest.raises(DocumentError, match=message):
        load_prices(tmp_path)
