import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepward_infra.documents import DocumentError, read_document
from stepward_infra.local.scenario import ScenarioError, load_scenario

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
LADDER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")

    def document(text, suffix=".yaml"):
        (file := folder / f"file{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_document(file)

    return document


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("[yes, off, true, ~, 2024-01-02, 1:30]", ["yes", "off", True, None, "2024-01-02", "1:30"]),
        ("[7, 007, 1.5, 1e3, .inf, '7', !!str 7]", [7, "007", 1.5, 1000.0, ".inf", "7", "7"]),
        ("{a: &x {k: 1, j: 2}, b: {<<: *x, k: 3}}", {"a": {"k": 1, "j": 2}, "b": {"k": 3, "j": 2}}),
        ("{'<<': 1}", {"<<": 1}),
        ('"\\ud83d\\ude00"', "\U0001f600"),
        ("\ufeff\ufeffa: |\r\n  b\r\n  c\r\n\x1a", {"a": "b\nc\n"}),
        ("---\na: 1\n---\n", {"a": 1}),
    ],
)
def test_values(read, text, data):
    assert read(text).data == data


@pytest.mark.parametrize(
    "text", ['{\n\t"a"\n\t:\t1}', f'{{"{"k" * 2000}": 1}}', '{"\x7f\u2028": "\x85"}', '{"\\ud800": "\\ud800"}', "null"]
)
def test_json_that_is_not_yaml_is_read(read, text):
    assert read(text, ".json").data == json.loads(text)


@pytest.mark.parametrize(
    ("suffix", "text", "line", "said"),
    [
        (".yaml", BOMB, 6, "more than 200,000 values"),
        (".yaml", LADDER, 64, "nest 64 deep"),
        (".yaml", "[" * 100_000, 1, "nest 64 deep"),
        (".yaml", "a: &a [*a]", 1, "names no anchor"),
        (".yaml", "a: !!python/object/apply:os.getcwd []", 1, "is not allowed"),
        (".yaml", "a: 1\nb: 2\na: 3", 3, "'a' is given twice, first on line 1"),
        (".yaml", "a: 1\n---\nb: 2", 3, "a second document"),
        (".yaml", "a:\n\tb: 1", 2, "not tabs"),
        (".yaml", "a:\n\u00a0\u00a0b: 1", 2, "plain spaces"),
        (".yaml", "a:\u00a01\nb: 2", 2, "not a no-break one"),
        (".yaml", "a: 1\nmessage: Refund order #123", 2, "quote the whole text"),
        (".yaml", "a: Note: this", 1, "quote text"),
        (".yaml", "a: 1\n<<<<<<< HEAD\nb: 2", 3, "conflict marker"),
        (".yaml", "a: 1\nb: \x00", 2, "not valid YAML"),
        (".yaml", "a: 1\nb: café".encode("cp1252"), 2, "save it as UTF-8"),
        (".yaml", 'a: "\\ud800"', 1, "surrogate"),
        (".yaml", 'a: "\\UFFFFFFFF"', 0, "out of range"),
        (".yaml", "%YAML 1.9\n---\na: 1", 0, "out of range"),
        (".yaml", "a:\n  <<: 3", 2, "merges mappings"),
        (".yaml", "# nothing\n", 0, "empty"),
        (".json", '{"a": 1,\n"b": {"a": 2},\n"\\u0061": 3}', 3, "'a' is given twice, first on line 1"),
        (".json", "[1,\nNaN]", 2, "not a JSON number"),
        (".json", "[1e999]", 1, "not a JSON number"),
        (".json", "[" * 100 + "]" * 100, 1, "nest 64 deep"),
        (".json", "[" * 100_000, 0, "nests too deeply"),
        (".json", '{"a": 1,}', 1, "remove the comma"),
        (".json", '// about\n{"a": 1}', 1, "remove the comment"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_refusal_names_the_line_and_the_cause(read, suffix, text, line, said):
    with pytest.raises(DocumentError, match=said) as caught:
        read(text, suffix)
    assert caught.value.line == line


def test_a_mistake_in_a_json_scenario_has_its_line(read):
    file = read('{"workflow": "a",\n "moves": ["b",\n  {"to": "c", "nte": ""}]}', ".json").file
    with pytest.raises(ScenarioError, match=r"file.json:3: moves.1.nte: unknown key; did you mean 'note'"):
        load_scenario(file)


_SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
_DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
)


@settings(_SEEDED, max_examples=100)
@given(_DATA)
def test_json_and_yaml_agree_on_data_and_lines(read, fixed_examples, data):
    text = json.dumps({"top": data}, indent=1)
    as_json, as_yaml = read(text, ".json"), read(text)
    assert as_json.data == as_yaml.data == {"top": data}
    assert as_json.lines == as_yaml.lines


@settings(_SEEDED, max_examples=400)
@given(st.lists(st.sampled_from([*"[]{},:-?&*!|>%#'\"\\\n\t a1", "<<", ": ", "\n  ", "---", "!!", "&a ", "*a"])))
def test_any_text_is_plain_data_or_a_refusal(read, fixed_examples, pieces):
    for suffix in (".yaml", ".json"):
        with suppress(DocumentError):
            data = read("".join(pieces), suffix).data
            assert json.loads(json.dumps(data, allow_nan=False)) == data
