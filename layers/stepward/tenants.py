"""What a tenant's name may be, and how a header carries it."""

from urllib.parse import quote, unquote

from stepward import limits
from stepward.errors import InvalidValue

TENANT_RULE = f"1 to {limits.TENANT_CHARS} printable characters, with no space at either end"


def is_tenant(name: object) -> bool:
    return (
        isinstance(name, str) and 0 < len(name) <= limits.TENANT_CHARS and name.isprintable() and name == name.strip()
    )


def to_header(name: str) -> str:
    """A blank one is never sent: were it dropped on the way, the request would reach every tenant."""
    if not is_tenant(name):
        raise InvalidValue(f"a tenant's name must be text of {TENANT_RULE}")
    return quote(name, safe="")


def from_header(header: str) -> str:
    """Bytes that are not UTF-8 give no tenant's name. Were they replaced, two names could become one."""
    return unquote(header.strip(), errors="surrogateescape")
