"""Whether a review accepts. A reviewer who refuses often names the marker too, so a mention of it is not enough."""

import re

from stepward.definition.nodes import Check

_BEFORE = r"^[ \t*_`#]*+(?:(?i:(?:final )?(?:verdict|result|decision|status))[*_`]*+:[ \t*_`]*+)?"
_HEDGE = r"(?i:no|not|false|fail|failed|but|if|only|unless|once|pending)\b(?! (?:issues|problems|concerns))"
_AFTER = rf"[*_`]*+(?:[ \t\r.!*_`]*+$|(?:[.!:,;][*_`]*+ |[ \t]*+[\u2013\u2014]| -+ )[ \t*_`]*+(?!{_HEDGE}))"
_REFUSAL = re.compile(rf"{_BEFORE}(FAIL(?:ED)?|REJECT(?:ED)?|DENIED)(?![^\W_])", re.MULTILINE)
_NEGATION = re.compile(r"(?:(?:not|never|n['\u2019]t)[\s*_`]+(?:(?:be|been|yet)\s+)*|\b(?:un|non|dis)-?)\Z", re.I)


def has_markers(check: Check) -> bool:
    return "accept_contains" in check or "accept_regex" in check


def how_to_answer(check: Check) -> str:
    """For a model that reviews. A pattern cannot be put into words, so its check's prompt must do that."""
    if "accept_contains" in check:
        return f" If your verdict is {check['accept_contains'].strip()}, write that alone on the first line."
    return "" if has_markers(check) else " Write PASS or FAIL alone on the first line, then your reason."


def objection(check: Check, text: str) -> str | None:
    """Why the review does not accept, or None if it does."""
    markers = []
    if not has_markers(check) and not re.match(f"{_BEFORE}(?i:PASS){_AFTER}", text.lstrip(), re.MULTILINE):
        return "the review does not open with PASS"
    if word := check.get("accept_contains", "").strip():
        markers.append(re.escape(word))
        if not re.search(f"{_BEFORE}{re.escape(word)}{_AFTER}", text, re.MULTILINE):
            return f"no line of the review gives {word} as its verdict"
    if pattern := check.get("accept_regex"):
        markers.append(pattern)
        if not re.search(pattern, text):
            return f"the review does not match {pattern}"
    found = [match for marker in markers for match in re.finditer(marker, text)]
    if any(_NEGATION.search(text, max(0, match.start() - 40), match.start()) for match in found):
        return "the review negates its marker"
    for refusal in _REFUSAL.finditer(text):  # on an edge to a repair, it may be the very marker
        if not any(match.start() <= refusal.start(1) < match.end() for match in found):
            return f"the review says {refusal[1]}"
    return None
