"""Synthesises small apps, and reads their templates as IAM and Lambda would."""

import json
import re
import zipfile
from fnmatch import fnmatchcase
from pathlib import Path

from stepward_infra.compiler.build import compile_project
from support.projects import write_project

ARN = "arn:aws:{}:us-east-1:123456789012:{}"
MODEL = 'from stepward.models import BedrockModel\nmodel = BedrockModel("us.acme.one")'
AGENT = 'agent = Agent(instructions="Help.", tools=["look", "pay", "refund", "charge"])'
INBOX = "acme-inbox"
SCOPES = ["shop/chat", "shop/orders", "shop/billing", "shop/admin"]

_PSEUDO = {"Partition": "aws", "Region": "us-east-1", "AccountId": "123456789012", "URLSuffix": "amazonaws.com"}


def project(root, **sources):
    write_project(root, **{"flow": AGENT, "model": MODEL, **sources})
    compile_project(root).write()
    return root


def new_stack(outdir):
    from aws_cdk import App, Stack

    return Stack(App(outdir=str(outdir)), "Test")


def short(logical_id):
    return re.sub(r"[0-9A-F]{8}$", "", logical_id)


def plainly(value):
    """Each reference becomes "<AgentsStorageJournal>", whichever attribute it asks for."""
    if isinstance(value, list):
        return [plainly(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "Fn::Join" in value:
        return value["Fn::Join"][0].join(map(str, plainly(value["Fn::Join"][1])))
    if name := value.get("Ref") or value.get("Fn::GetAtt", [None])[0]:
        return _PSEUDO.get(name.removeprefix("AWS::"), f"<{short(name)}>")
    return {key: plainly(each) for key, each in value.items()}


def listed(value):
    return value if isinstance(value, list) else [value]


class Synthesised:
    def __init__(self, stack):
        self.app = stack.node.root
        self.folder = Path(self.app.synth().directory)
        self.path = self.folder / stack.template_file
        self.raw = json.loads(self.path.read_text())
        self.resources = {short(name): plainly(each) for name, each in self.raw["Resources"].items()}

    def of(self, kind, prefix=""):
        found = self.resources.items()
        return {name: each for name, each in found if each["Type"] == f"AWS::{kind}" and name.startswith(prefix)}

    def properties(self, kind, prefix=""):
        return [each["Properties"] for each in self.of(kind, prefix).values()]

    def function(self, name, kit="Agents"):
        return self.resources[f"{kit}{re.sub(r'[:_]', '', name.capitalize())}Function"]["Properties"]

    def environment(self, name, kit="Agents"):
        return self.function(name, kit)["Environment"]["Variables"]

    def archive(self, key):
        return zipfile.ZipFile(self.folder / f"asset.{key}")

    def statements(self, holder):
        policies = self.properties("IAM::Policy") + self.properties("IAM::ManagedPolicy")
        held = (each for each in policies if holder in each.get("Roles", []) + each.get("Users", []))
        return [statement for policy in held for statement in policy["PolicyDocument"]["Statement"]]

    def allows(self, function, action, resource, context=None, kit="Agents"):
        """`function` may also be a role, as "<Name>"."""
        role = function if function.startswith("<") else self.function(function, kit)["Role"]
        effects = {
            each["Effect"]
            for each in self.statements(role)
            if any(fnmatchcase(action, pattern) for pattern in listed(each["Action"]))
            and any(fnmatchcase(resource, pattern) for pattern in listed(each["Resource"]))
            and _holds(each.get("Condition", {}), context or {})
        }
        return effects == {"Allow"}

    def nag(self):
        from cdk_nag import AwsSolutionsChecks

        found = AwsSolutionsChecks().validate_scope(self.app).violations
        return {(each.rule_name, part.construct_path) for each in found for part in each.violating_resources}


def _holds(conditions, context):
    for operator, tests in conditions.items():
        for key, wanted in tests.items():
            if operator == "Null":
                met = (key not in context) == (wanted == "true")
            elif key not in context:
                met = operator.startswith("ForAllValues:")
            else:
                matches = fnmatchcase if operator.endswith("StringLike") else str.__eq__
                met = any(matches(context[key], each) for each in listed(wanted))
            if not met:
                return False
    return True
