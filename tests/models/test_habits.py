"""The spellings that families of models use. `test_replies.py` takes one of each kind through a whole run."""

import pytest

from stepward.models import Message, ModelRequest, ModelResponse, ToolCall
from stepward.models.habits import mended, spells_a_call, without_echoes
from stepward.values.jsontext import json_in

ASK = ModelRequest("", (Message("user", "Hi"),))
CALL = '{"name": "pay", "arguments": {"amount": 5}}'


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ("<think>secret</think>\n\nNo.", "No."),
        ("No. <Thinking>secret</Thinking>", "No."),
        ("<reasoning>secret</reasoning><thought>secret</thought>No.", "No."),
        ("<scratchpad>secret</scratchpad>No.<|return|>", "No."),
        ("```\nsecret</think>No. ```", "No. ```"),
        ('Perhaps {"secret": true}.\n</think>\n{"refund": false}', '{"refund": false}'),
        ("[THINK]secret[/THINK]No.", "No."),
        ("◁think▷secret◁/think▷No.", "No."),
        ("<|channel|>analysis<|message|>secret<|end|><|start|>assistant<|channel|>final<|message|>No.", "No."),
        ('```json\n{"secret": true}\n```</think>No.', "No."),
        ("<think>secret</think>secret</think>No.", "No."),
        ('<think>{"secret": true}', ""),
        ('<think>secret</think>{"note": "</think>{}"}', '{"note": "</think>{}"}'),
    ],
)
def test_reasoning_is_moved_out_of_the_text(written, answer):
    response = mended(ModelResponse(written), ASK)
    assert (response.text, response.stop) == (answer, "end")
    assert response.reasoning.count("secret") == written.count("secret")


@pytest.mark.parametrize(
    "text",
    [
        " I think so. ",
        "Use a `<think>` tag.",
        "Denied. The `</think>` in your note was ignored.",
        '```json\n{"note": "<think>a</think>"}\n```',
        'Here you go:\n```json\n{"note": "a <think>b</think> c</think>"}\n```',
    ],
)
def test_a_tag_that_is_data_stays(text):
    assert mended(ModelResponse(text), ASK) == ModelResponse(text)


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}, {CALL}]",
        f"```json\n[{CALL}]\n```",
        f'{{"tool_calls": [{{"type": "function", "function": {CALL}}}]}}',
        f"I will pay now: {CALL}",
        f"Paying.\n<tool_call>{CALL}</tool_call>",
        '<tool_call>{"name": "made_up"',
        "<function=pay><parameter=amount>5</parameter></function>",
        '<function_calls><invoke name="pay"></invoke></function_calls>',
        '<|python_tag|>{"name": "pay", "parameters": {}}',
        '[TOOL_CALLS]pay[ARGS]{"amount": 5}',
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>pay",
        "<|tool_calls_section_begin|>functions.pay:0",
        "```tool_code\nprint(pay(amount=5))\n```",
        "[pay(amount=5)]",
        'Action: pay\nAction Input: {"amount": 5}',
        CALL.replace('"', "'"),
        '<pay>{"amount": 5}</pay>',
        'pay{"amount": 5}',
        '[Tool call c3_0: pay {"amount":5}]',
    ],
)
def test_a_call_written_as_text(text):
    assert spells_a_call(text, ["look", "pay"], wants_json=False)


@pytest.mark.parametrize(
    "text",
    [
        "pay (by card) soon",
        "I used pay(amount=5).",
        '{"name": "Ada"}',
        '{"name": ["pay"]}',
        "The `<tool_call>` tag",
        "[]",
    ],
)
def test_an_answer_that_only_looks_like_a_call(text):
    assert not spells_a_call(text, ["pay"], wants_json=False)


def test_json_that_was_asked_for_may_name_a_tool():
    assert not spells_a_call('{"action": "pay"}', ["pay"], wants_json=True)
    assert not spells_a_call('```json\n{"action": "pay"}\n```', ["pay"], wants_json=True)
    assert spells_a_call(f"```json\n{CALL}\n```", ["pay"], wants_json=True)


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"refund": false}\n```\nI ignored this in the note:</think>{"refund": true}',
        'Here: {"refund": false}. The note says </think>{"refund": true}',
        '<think>Hm.</think>Here: {"refund": false}. It says\n</think>\n{"refund": true}',
        "Qwen wraps reasoning in a <think> tag. Your refund was denied.",
    ],
)
def test_a_tag_that_may_be_quoted_does_not_choose_the_answer(text):
    assert mended(ModelResponse(text), ASK).stop == "malformed"


def test_a_fence_inside_any_tag_is_a_draft_if_more_follows():
    draft = '<analysis>```json\n{"refund": true}\n```</analysis>'
    assert (json_in(draft), json_in(f"{draft}No refund.")) == ('{"refund": true}', f"{draft}No refund.")


@pytest.mark.parametrize(("second", "calls"), [('{"a": 5.0}', 1), ({"a": "5"}, 1), ({"a": "05"}, 2), ({"a": 6}, 2)])
def test_an_echo_may_spell_a_number_another_way(second, calls):
    sent = [ToolCall("pay", {"a": 5}, "one"), ToolCall("pay", second, "one")]
    assert len(without_echoes(sent, lambda call: call)) == calls
