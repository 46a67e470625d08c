"""Signals, keys, files, lists, escalations and clean-ups, in Chromium."""

from datetime import timedelta

from playwright.sync_api import expect

from support.office import OFFICE, PDF

PROJECT = OFFICE


def test_a_run_is_found_by_its_key_signalled_escalated_and_cleaned_up(page, shared):
    (shared.root / "<img src=x>.pdf").write_bytes(PDF)
    run = shared.run({"workflow": "order", "key": "<b>A&1", "files": ["<img src=x>.pdf"]})
    shared.run({"workflow": "order", "key": "B"})
    page.goto("/#/runs?workflow=order")
    expect(page.get_by_role("listitem")).to_have_count(2)
    page.get_by_label("Business key").fill("<b>A&1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("listitem")).to_have_count(1)
    page.get_by_role("listitem").get_by_text("<b>A&1").click()
    expect(page.locator(".title .pill")).to_have_text("Waiting for a signal")
    expect(page.get_by_role("region", name="State")).to_contain_text("<img src=x>.pdf · 275 bytes")

    page.get_by_role("button", name="Send the signal").click()
    page.get_by_label("Data").fill('{"boxes": 2}')
    page.get_by_role("dialog").get_by_role("button", name="Send").click()
    expect(page.locator(".title .pill")).to_have_text("Waiting for approval")
    run.advance(timedelta(hours=3))
    expect(page.get_by_role("article")).to_contain_text("Escalated to controllers")

    run.cancel()
    expect(page.locator(".title .pill")).to_have_text("Being cancelled: waiting for approval")
    expect(page.locator(".doing")).to_have_text("Undoing its effects")
    expect(page.get_by_role("button", name="Cancel run")).to_have_count(0)
    run.approve()
    expect(page.locator(".title .pill")).to_have_text("Cancelled")
    expect(page.get_by_role("region", name="Graph")).to_contain_text("receive → settle → clean_up")


def test_a_list_shows_how_far_it_has_got(page, shared):
    run = shared.run({"workflow": "lines", "context": {"lines": [1, 2, 3], "hold": True}, "approvals": ["approve"]})
    page.goto(f"/#/runs/{run.run_id}")
    expect(page.locator(".doing")).to_have_text("1 of 3 items done")
    expect(page.get_by_role("region", name="Ledger")).to_contain_text("Verified")
