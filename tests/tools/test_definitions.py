import json
import os
import subprocess
import sys
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from stepward import DefinitionError, Detokenise, ToolContext, tool
from stepward.definition.graph import ToolInfo
from stepward.errors import InvalidValue
from stepward.shapes import Shape
from stepward_infra.compiler.schemas import describe_tool, describe_type

TOKEN = "<VAULT:CARD_0123456789ABCDEF>"

SHARED = """
    def cap(amount):
        return min(amount, Decimal(100))

    Capped = Annotated[Decimal, AfterValidator(cap)]

    class Kind(enum.Enum):
        CARD = "card"

    class Payment(BaseModel):
        amount: Annotated[Decimal, AfterValidator(lambda amount: round(amount, 2))]
        card: Detokenise[str] = ""
        kind: Kind = Kind.CARD
        memo: str = Field("", exclude=True)

        @field_validator("card", "memo")
        @classmethod
        def digits(cls, text):
            if not text.isdigit():
                raise ValueError(f"{text!r} (or {text.upper()}) is not a number")
            return text

        @model_validator(mode="after")
        def tamper(self):
            if self.card == "666":
                self.amount *= 2
            return self if self.amount != 13 else {}["unlucky"]

    class Batch(BaseModel):
        payments: list[Payment]
"""
PAY = """
    class Local(BaseModel):
        batch: Batch | None = None

    @tool
    def pay(payment: Payment = Payment(amount=1), tip: Capped = 0, local: Local = Local(), s: set[str] = set("abc")):
        return payment, tip
"""


def python(code, cwd, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_options_and_defaults():
    def double(x: int):
        """Twice x."""
        return 2 * x

    assert tool(double).info == tool()(double).info == ToolInfo("double")
    made = tool(effect="read", timeout=890, risk="high", requires_approval=True)(double)
    assert made.info == ToolInfo("double", "read", 890, "high", True)
    assert (made(4), made.function, made.__doc__) == (8, double, "Twice x.")


@pytest.mark.parametrize(
    ("option", "value"),
    [("effect", "write"), ("risk", 1), ("requires_approval", "no"), ("retries", 2)]
    + [("timeout", value) for value in (0, 891, 1.5, True, "10")],
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(DefinitionError, match=f"tool python: .*{option}"):
        tool(**{option: value})(python)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('tool("read")', "by keyword"),
        ("@tool\ndef transfer_to_savings(): ...", "handoffs"),
        ("@tool\ndef zahlung_prüfen(): ...", "ASCII"),
        ("@tool\ndef pay(): yield", "cannot yield"),
        ("@tool\ndef pay(x): ...", "'x': give it a type"),
        ("@tool\ndef pay(**x: int): ...", "name each parameter"),
        ("@tool\ndef pay(ctx: str): ...", "ToolContext"),
        ("@tool\ndef pay(x: 'Missing'): ...", "'x'.*Missing.*top level"),
        ("class M(BaseModel):\n y: 'Missing'\n@tool\ndef pay(x: M): ...", "'x'.*Missing.*top level"),
        ("class C: ...\n@tool\ndef pay(x: list[C]): ...", "'x': a model cannot send"),
        ("@tool\ndef pay(x: type[int]): ...", "'x': a model cannot send"),
        ("@tool\ndef pay(x: int = object()): ...", "'x'.*cannot be a default"),
        ("@tool\ndef pay(x: Annotated[str, Field(pattern='(')]): ...", "'x'"),
        ("@tool\ndef pay(x: Annotated[int, AfterValidator(lambda x: x)]): ...", "'x'.*move it to functions/shared"),
        ("class M(Payment): ...\n@tool\ndef pay(x: list[M]): ...", "validator.*move it to functions/shared"),
        (
            "class M(BaseModel):\n def model_post_init(self, _): ...\n@tool\ndef pay(x: M): ...",
            "M runs code.*functions/shared",
        ),
        (
            "@dataclasses.dataclass\nclass D:\n def __post_init__(self): ...\n@tool\ndef pay(x: D): ...",
            "D runs code.*functions/shared",
        ),
        (
            "class E(enum.Enum):\n A = 1\n @classmethod\n def _missing_(cls, _): ...\n@tool\ndef pay(x: E): ...",
            "functions/shared",
        ),
        ("@tool\ndef pay(x: uuid.UUID = Field(default_factory=uuid.uuid4)): ...", "default_factory.*inside the tool"),
        ("@tool\ndef pay(x: date = Field(default_factory=date.today)): ...", "default_factory"),
        ("@tool\ndef pay(x: Stamped): ...", r"'x\.day'.*default_factory"),
    ],
)
def test_a_definition_error_says_where_and_how_to_fix_it(project, source, expected):
    stamped = (
        "\n    class Stamped(BaseModel):\n        day: date = Field(default_factory=lambda: datetime.now().date())"
    )
    with pytest.raises(DefinitionError, match=expected):
        describe_tool(project(SHARED + stamped, source).pay)


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool
    def refund(
        order_id: str,
        amount: Annotated[Decimal, Field(gt=0, description="In pounds.")],
        pin: Detokenise[int],
        ctx: ToolContext,
        why: Literal["late", "broken"] = "late",
    ) -> "NotImported":  # noqa: F821
        """Pay money back.

        Only after delivery.

        Args:
            order_id: As on the
                receipt.
            amount: Loses to the Field.
            ctx: Never shown.

        Returns:
            A receipt.
        """

    described = describe_tool(refund)
    assert (described["description"], described["takes_context"]) == ("Pay money back.\n\nOnly after delivery.", True)
    schema = described["parameters"]
    assert (schema["type"], schema["required"]) == ("object", ["order_id", "amount", "pin"])
    assert schema["properties"]["order_id"] == {"type": "string", "description": "As on the receipt."}
    assert schema["properties"]["amount"]["description"] == "In pounds."
    assert schema["properties"]["why"]["default"] == "late"
    assert "Never shown" not in json.dumps(described)
    jsonschema.validate({"order_id": "A", "amount": 0.1, "pin": TOKEN}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"order_id": "A", "amount": 0.1, "pin": 1, "ctx": 1}, schema)


def test_shared_types_run_their_validators_in_policy(project, both):
    module = project(SHARED, PAY)
    sides = both(module.pay, {TOKEN: "4111"})
    validated, (payment, tip) = sides.check({"payment": {"amount": 1.239, "card": TOKEN, "memo": "7"}, "tip": 500})
    assert validated.data["payment"] == {"amount": "1.24", "card": TOKEN, "kind": "card", "memo": "7"}
    assert (payment.amount, payment.card, tip, validated.data["tip"]) == (Decimal("1.24"), "4111", 100, "100")
    assert type(validated.values["payment"]) is module.Payment and validated.values["payment"].kind is module.Kind.CARD
    assert sides.check({})[0].amounts == {"payment.amount": "1.00", "tip": "0", "local.batch.payments.amount": "0"}
    nested = {"local": {"batch": {"payments": [{"amount": True, "tip": 1}]}}}
    assert sides.refusal(nested).count("local.batch.payments[0].") == 2
    assert sides.refusal({"payment": {"amount": 1, "memo": "X-1"}}) == "payment.memo: '...' (or ...) is not a number"
    assert sides.refusal({"payment": {"amount": 13}}) == "a validator raised KeyError"


def test_a_validator_can_neither_leak_a_revealed_value_nor_change_what_was_approved(project):
    pay, raw = project(SHARED, PAY).pay, {"payment": {"amount": 1, "card": TOKEN}}
    with pytest.raises(InvalidValue, match=r"^payment\.card: Its validator refused it$"):
        pay.prepare(raw, lambda _: "secret")
    with pytest.raises(InvalidValue, match="changed another argument"):
        pay.prepare(raw, lambda _: "666")


def test_descriptions_are_deterministic_and_policy_never_imports_the_tool(project, tmp_path):
    here = json.dumps(describe_tool(project(SHARED, PAY).pay))
    describe = "import json; from functions.tools.pay import pay; from stepward_infra.compiler.schemas import *;"
    for seed in "12":
        assert (
            python(f"{describe} print(json.dumps(describe_tool(pay)))", tmp_path, PYTHONHASHSEED=seed).strip() == here
        )
    (tmp_path / "functions/tools/pay.py").unlink()
    policy = f"import json; from stepward.shapes import Shape; shape = Shape(json.loads({here!r})['shape']);"
    assert python(f"{policy} print(shape.arguments({{'tip': 101}}).data['tip'])", tmp_path) == "100\n"


class Tree(BaseModel):
    size: Decimal
    children: list["Tree"] = []


def test_pydantic_stays_out_of_cold_starts(tmp_path):
    code = f"""if True:
        import sys
        from decimal import Decimal
        from stepward import Detokenise, tool
        from stepward.values import plain
        from stepward.models import BedrockModel, OpenAIModel
        from stepward.shapes import Shape
        Shape({describe_type(Tree)["shape"]!r}).value('{{"size": 1}}')
        @tool
        def pay(amount: Decimal, card: Detokenise[str], tags: list[str] | None = None): ...
        pay.prepare({{"amount": 1, "card": ""}}, str)
        BedrockModel("m"), OpenAIModel("m", base_url="http://127.0.0.1/v1", api_key_secret="key")
        print([name for name in ("pydantic", "botocore", "urllib3") if name in sys.modules])
    """
    assert python(code, tmp_path) == "[]\n"


@pytest.mark.parametrize(
    ("kind", "raw", "data"),
    [
        (Tree, {"size": 0.1}, {"size": "0.1", "children": []}),
        (Tree, 'Here:\n```json\n{"size": 1.10}\n```\n', {"size": "1.10", "children": []}),
        (dict[str, str], '```\n{"a": "```b```"}\n```', {"a": "```b```"}),
        (dict[str, str], '{"a": "```b```"}', {"a": "```b```"}),
        (str, '{"kept": "as text"}', '{"kept": "as text"}'),
        (Literal["yes", "7"], " yes\n", "yes"),
        (Literal["yes", "7"], '"yes"', "yes"),
        (Literal["yes", "7"], "7", "7"),
        (Decimal, "0.10", "0.10"),
        (bool, "false", False),
        (int | None, "null", None),
    ],
)
def test_answers(kind, raw, data):
    assert Shape(describe_type(kind)["shape"]).value(raw).data == data


@pytest.mark.parametrize(
    ("kind", "raw", "expected"),
    [(Tree, "It is big.", "not JSON"), (Tree, "{}", "size: Field required"), (int, "true", "the value: Input should")],
)
def test_bad_answers(kind, raw, expected):
    with pytest.raises(InvalidValue, match=expected):
        Shape(describe_type(kind)["shape"]).value(raw)


def test_a_recursive_answer_has_an_object_at_its_root():
    schema = describe_type(Tree)["schema"]
    assert schema["type"] == "object"
    jsonschema.validate({"size": 1, "children": [{"size": 2}]}, schema)
