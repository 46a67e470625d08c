"""A callback link in a browser: the routes' JSON answers, as a small page with no script."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from stepward.formats import Json
from stepward.values.visible import label, visible
from stepward.views.outcomes import LINK, call_text

_STYLE = """
:root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--text:#1a202b;--soft:#59637a;--line:#dde1e9;--stop:#b3261e}
@media(prefers-color-scheme:dark){
:root{--page:#11141a;--card:#1a1f28;--text:#e7eaf0;--soft:#9ba5b9;--line:#303847;--stop:#ff9a91}}
*{box-sizing:border-box}
body{margin:0;padding:6vh 16px;background:var(--page);color:var(--text);font:16px/1.5 system-ui,sans-serif}
main{max-width:540px;margin:auto;padding:24px;background:var(--card);border:1px solid var(--line);border-radius:14px;
overflow-wrap:anywhere}
a{color:inherit}h1{margin:0 0 8px;font-size:24px;line-height:1.25}p{margin:0 0 8px}dt,label,.soft{color:var(--soft)}
dl{margin:16px 0;border-top:1px solid var(--line)}
dl div{display:grid;grid-template-columns:1fr 2fr;gap:16px;padding:10px 0;border-bottom:1px solid var(--line)}
dd dl,dd dl div{margin:0;padding:0;border:0}dd dl div{display:flex;flex-wrap:wrap;gap:0 8px}dt,i{font-weight:400}
.repeat{margin:12px 0;padding:10px 12px;border:2px solid var(--stop);border-radius:9px;font-weight:600}
ul{margin:0;padding-left:18px}dd{margin:0;font-weight:600;white-space:pre-wrap;unicode-bidi:isolate}
textarea,button{width:100%;padding:11px;border:1px solid var(--line);border-radius:9px;background:none;color:inherit;
font:inherit}
form div{display:flex;gap:12px;margin:12px 0 16px}button{font-weight:600;cursor:pointer;color:var(--stop)}
button[value=approve]{background:#17753f;border-color:#17753f;color:#fff}
"""
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    # The path is the secret, and this never sends it. `no-referrer` would make the form's Origin "null".
    "Referrer-Policy": "strict-origin",
    "X-Robots-Tag": "noindex",
}
_ACCEPTS_HTML = re.compile(r"(^|,)\s*text/html\s*(?!\s|;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_VAULT_NOTE = '<p class="soft">&lt;VAULT:…&gt; stands for a private value that is kept hidden.</p>'
_REFUSALS = {
    "not_found": ("This link does not work", "Check that you copied all of it."),
    "expired": ("This request has expired", "It can no longer be decided."),
    "approval_closed": ("This request is closed", "It can no longer be decided."),
    "unavailable": ("Something went wrong", "Open the link again to see whether the request still waits for you."),
}
_CLOSED = {
    "approved": "Already approved",
    "denied": "Already denied",
    "expired": "This request has expired",
    "edited": "This request was replaced",
    "replaced": "This request was replaced",
}


def negotiated(event: Json, response: Json) -> Json:
    """The API's `response`, or its page if this is a callback and the client asks for HTML."""
    if not event["rawPath"].startswith("/callbacks/"):
        return response
    headers = {**response["headers"], "Vary": "Accept"}
    accept = next((value for name, value in (event.get("headers") or {}).items() if name.lower() == "accept"), "")
    if not _ACCEPTS_HTML.search(accept):
        return {**response, "headers": headers}
    answer = json.loads(response["body"])
    if response["statusCode"] < 400:
        title, content = _receipt(answer) if "decision" in answer else _request(answer)
    else:
        title, content = _refusal(answer, pressed=event["requestContext"]["http"]["method"] == "POST")
    return {**response, "headers": headers | _HEADERS, "body": _page(title, content)}


def _request(approval: Json) -> tuple[str, str]:
    until = datetime.fromisoformat(approval.get("closes_at") or approval["expires_at"])
    routine = approval["reason"] == f"{approval['name']} requires approval"
    return (
        "Sign off?" if approval["name"] == "manual" else f"{label(approval['name'])}?",  # a runbook's check
        f"<p>{'This always needs a person to approve it.' if routine else _text(approval['reason'])}</p>"
        f"{_repeat(approval)}{_value(approval['args']) if approval['args'] else ''}"
        f"{''.join(map(_evidence, approval.get('evidence', ())))}"
        f"{_VAULT_NOTE if '<VAULT:' in json.dumps(approval) else ''}"
        '<form method="post"><label for="comment">Comment (optional)</label>'
        '<textarea id="comment" name="comment" rows="2" maxlength="2000"></textarea>'
        '<div><button name="decision" value="approve">Approve</button>'
        '<button name="decision" value="deny">Deny</button></div></form>'
        f'<p class="soft">Asked by the workflow {_text(approval["workflow"])}. '
        f"Open until {until.day} {until:%B %Y, %H:%M} UTC. Anyone who has this link can decide.</p>",
    )


def _repeat(approval: Json) -> str:
    if not (count := approval["already_ran"]):
        return ""
    return (
        f'<p class="repeat">“{_text(label(approval["name"]))}” has already happened '
        f"{'once' if count == 1 else f'{count} times'}, in this run or another attempt at it. "
        "Check that this is not a repeat.</p>"
    )


def _evidence(evidence: Json) -> str:
    found = {path or "result": value for path, value in evidence["result"].items()}
    found |= {f"{name} left before this call": left for name, left in evidence.get("left", {}).items()}
    at, shown = datetime.fromisoformat(evidence["at"]), [_value(each) for each in (evidence["args"], found) if each]
    return f"<p>Checked against “{_text(label(evidence['name']))}”, of {at.day} {at:%B, %H:%M} UTC.</p>{''.join(shown)}"


def _receipt(answer: Json) -> tuple[str, str]:
    title = "Approved" if answer["decision"] == "approve" else "Denied"
    call = answer["outcome"].get("call")
    return title, f"<p><b>Your decision counted.</b> {_text(call_text(call)) if call else ''}</p>{_next(call)}"


def _next(call: Json | None) -> str:
    if not call or call["status"] in ("happened", "failed", "not_run"):
        return ""
    anew = "<p>This link cannot decide the new request.</p>" if call["status"] == "waiting" else ""
    return f'{anew}<p><a href="">See whether it has happened</a></p>'


def _refusal(problem: Json, *, pressed: bool) -> tuple[str, str]:
    if outcome := problem.get("outcome"):
        late = '<p class="repeat">This press came too late, and changed nothing.</p>' if pressed else ""
        twice = pressed and outcome.get("by") == [LINK]
        first = "<p>If you pressed twice, that was your first press, and it counted.</p>" if twice else ""
        content = f"{late}<p>{_text(outcome['text'])}</p>{first}{_next(outcome.get('call'))}"
        return _CLOSED.get(outcome["event"], "This request was withdrawn"), content
    title, advice = _REFUSALS.get(problem["code"], ("Nothing was decided", problem["detail"]))
    return title, f"<p>{_text(advice)}</p>"


def _page(title: str, content: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{_text(title)}</title><style>{_STYLE}</style><main><h1>{_text(title)}</h1>{content}</main></html>"
    )


def _value(value: Any, named: Callable[[str], str] = label) -> str:
    """JSON data to any depth, with no brackets or quotes. An inner key may be data, such as a payee, so it stays."""
    if value in (None, "", [], {}):
        return f'<i class="soft">{"none" if value is None else "empty"}</i>'
    if isinstance(value, list):
        return f"<ul>{''.join(f'<li>{_value(item, str)}</li>' for item in value)}</ul>"
    if isinstance(value, dict):
        rows = (f"<div><dt>{_text(named(key))}</dt><dd>{_value(item, str)}</dd></div>" for key, item in value.items())
        return f"<dl>{''.join(rows)}</dl>"
    return _text(value if isinstance(value, str) else json.dumps(value))


def _text(text: str) -> str:
    return html.escape(visible(text))
