"""`Vaulted` on a tool's result and on `State`, end to end."""

import json
import re
from dataclasses import asdict

import pytest

from stepward import limits
from stepward.vault.detectors import TOKEN
from stepward_infra.local.recording import stored_items
from support.projects import call, refused, script, statuses

PROJECT = {
    "shared": """
    from typing import Literal
    from stepward import Vaulted

    class Address(BaseModel):
        street: str
        postcode: str = Field(pattern=r"^[A-Z0-9 ]+$")

    class Customer(BaseModel):
        name: Vaulted[str]
        address: Vaulted[Address] | None = None
        born: Vaulted[date] | None = None
        tier: Literal["Gold", "Basic"] = "Gold"
        note: str = ""
    """,
    "tools": '''
    from functions.shared.types import Address, Customer
    from stepward import Vaulted

    @tool(effect="read")
    def find(number: int = 1) -> Customer:
        """Look up a customer."""
        if number == 0:
            return Customer(name="Thaddeus Quillfeather", tier="Thaddeus Quillfeather")
        address = Address(street="14 Marrowbone Lane", postcode="ZE2 9QX")
        note = "THADDEUS QUILLFEATHER moved to 14  Marrowbone, Lane"
        return Customer(name="Thaddeus Quillfeather", address=address, born=date(1961, 7, 14), note=note)

    @tool(effect="once")
    def ship(name: Detokenise[str], to: Detokenise[Address]) -> str:
        """Send a parcel."""
        return f"sent to {name}, {to.street}"

    @tool(effect="once")
    def register() -> Customer:
        """Never answer."""
        raise TimeoutError

    @tool(effect="read")
    def everyone(count: int) -> list[Vaulted[str]]:
        """List names."""
        return [f"Person {n}" for n in range(count)]
    ''',
    "policy": 'to_the_customer = After("find", tools=["ship"], equal={"name": "name", "to": "address"})',
    "flow": """
    from pydantic import field_validator
    from functions.shared.types import Customer
    from stepward import Vaulted

    agent = Agent("Help.", tools=["find", "ship", "register", "everyone"], chat=True, detectors=[])

    class Parcel(Workflow):
        class State(BaseModel):
            customer: Customer
            helper: Vaulted[str] = "Nobody Inparticular"

            @field_validator("customer")
            @classmethod
            def adult(cls, customer):
                if customer.born and customer.born.year > 2010:
                    raise ValueError(f"{customer.name} is too young")
                return customer

        @stage(initial=True, tools=["find", "ship"])
        async def send(self):
            await self.ask("Ready?")
            await self.tools.find()
            await self.tools.ship(name=self.state.customer.name, to=self.state.customer.address)
            return Transition.to("thank", update={"helper": "Ottoline Vargason"[::-1]})

        thank = Agent("Thank {state.customer.name}.")
    """,
}
NAME, STREET, POSTCODE, BORN = "Thaddeus Quillfeather", "14 Marrowbone Lane", "ZE2 9QX", "1961-07-14"
CUSTOMER = {"name": NAME, "address": {"street": STREET, "postcode": POSTCODE}, "born": BORN}


@pytest.fixture(autouse=True)
def nothing_is_stored_in_the_clear(shared):
    """Every table and bucket, the logs, the hooks' events, and what each model and execution was sent."""
    earlier = set(shared.world.scenarios)
    yield
    run_ids = {each["run_id"] for each in shared.client().runs()} - earlier
    histories = [shared.attach(each).history for each in run_ids]
    prompts = list(map(asdict, shared.world.model_requests))
    text = json.dumps([list(stored_items(shared)), shared.logs, shared.events, prompts, histories], default=repr)
    assert "<VAULT:SECRET_" in text
    assert re.findall(r"(?i)thaddeus|quillfeather|marrowbone|ZE2 9QX|1961-07|inparticular|nosagraV", text) == []


def parcel(cloud, message="Hello", **customer):
    context = {"customer": CUSTOMER | customer}
    return cloud.run(script("Thanks.", workflow="parcel", message=message, context=context))


def revealed(cloud, run, *tokens):
    return list(cloud.client().reveal(run.run_id, tokens).values())


def test_a_name_and_an_address_from_context_equal_those_that_are_looked_up(shared):
    run = parcel(shared, f"I am {NAME}", note=f"Ask for {NAME}")
    customer = run.state["customer"]
    name = customer["name"]
    assert (run.messages[0]["content"], customer["note"]) == (f"I am {name}", f"Ask for {name}")
    assert run.send(f"Yes, to {STREET.lower()}.").status == "completed"
    assert run.messages[2]["content"] == f"Yes, to {customer['address']['street']}."
    found, shipped = (each["data"] for each in run.tool_results)
    assert found == {**customer, "note": f"{name} moved to {customer['address']['street']}"}
    assert shipped == f"sent to {name}, {customer['address']['street']}"
    (sent,) = shared.calls("ship")
    assert (sent["name"], sent["to"].model_dump()) == (NAME, CUSTOMER["address"])
    assert run.model_requests[0].system == f"Thank {name}."
    assert revealed(shared, run, customer["born"], run.state["helper"]) == [BORN, "nosagraV enilottO"]


def test_another_name_is_not_equal(shared):
    run = parcel(shared, name="Thaddeus Quillfeathers").send("Yes")
    assert (statuses(run), shared.calls("ship")) == (["ok", "denied"], [])


def test_validators_see_the_values_and_their_errors_do_not_show_them(shared):
    run = parcel(shared)
    with refused(422, "invalid_state", match=r"<VAULT:SECRET_\w+> is too young"):
        run.edit_state({"customer": run.state["customer"] | {"born": "2020-01-01"}})
    with refused(422, "invalid_state", match="address.postcode"):
        parcel(shared, address={"street": STREET, "postcode": "?"})
    with refused(422, "invalid_state", match="does not belong to this run"):
        parcel(shared, name=run.state["customer"]["name"])


def test_an_edit_and_a_fork_are_vaulted_too(shared):
    run = parcel(shared)
    run.edit_state({"helper": "Mrs Quillfeather"}).cancel()
    fork = run.fork(0, state={"helper": "Mr Marrowbone"})
    assert revealed(shared, fork, run.state["helper"], fork.state["helper"]) == ["Mrs Quillfeather", "Mr Marrowbone"]
    assert fork.state["customer"] == run.state["customer"]


def test_a_looked_up_value_is_found_in_what_people_write_later(shared):
    run = shared.run(script(call("find"), "Is that you?", "Good.", replies=[f"Yes, {NAME}, born 14 July 1961"]))
    found = run.tool_results[0]["data"]
    assert run.messages[2]["content"] == f"Yes, {found['name']}, born {found['born']}"
    shared.client().cancel(run.run_id, f"{NAME} rang")
    shared.client().erase(run.run_id)
    with refused(409):
        shared.client().cancel(run.run_id, "again")


def test_a_stub_a_resolution_and_a_failed_validation_hide_them_too(shared):
    stubbed = shared.run(script(call("find"), "Done.", tools={"find": {"returns": CUSTOMER}}))
    assert TOKEN.fullmatch(stubbed.tool_results[0]["data"]["address"]["postcode"])
    for happened in (True, False):
        run = shared.run(script(call("register"), "Done.")).resolve(happened, CUSTOMER)
        data = run.tool_results[0]["data"]
        assert revealed(shared, run, (data if happened else data["data"])["name"]) == [NAME]
    failed = shared.run(script(call("find", number=0), "Sorry."))
    assert failed.tool_results[0]["data"]["error"].startswith("ValidationError: tier: Input should be")


def test_a_result_with_too_many_values_is_not_stored(shared, monkeypatch):
    monkeypatch.setattr(limits, "VAULTED_VALUES", 150)
    run = shared.run(script(call("everyone", count=150), call("everyone", count=151), "Done."))
    kept, lost = run.tool_results
    assert revealed(shared, run, kept["data"][-1]) == ["Person 149"]
    assert "more than 150 Vaulted values" in lost["data"]["unstored"]
