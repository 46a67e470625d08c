"""Taking files in: the URL that a caller uploads to, and the checks before a run is given a file."""

import re
import secrets
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from stepward import ledger, limits
from stepward.api.bodies import FileRef, NewFile
from stepward.api.callers import Caller
from stepward.errors import BadInput, Forbidden, Refusal
from stepward.journal.memory import File
from stepward.media import MEDIA_TYPES, media_type_of
from stepward.storage.aws import Aws
from stepward.storage.files import UPLOAD_DAYS, URL_SECONDS, FileStore, upload_key
from stepward.views import responses

_HEAD_BYTES = 12


def _printable(name: str) -> str:
    """Without control characters, or those that make a name read as another by changing its direction."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", "\ufffd", name)


class Incoming(NamedTuple):
    """A file that has passed its checks, and is not yet any run's."""

    file: File
    data: bytes
    #: The key of the upload that it came from, or "".
    upload: str


class Files:
    def __init__(self, aws: Aws) -> None:
        self._aws, self._store = aws, FileStore(aws)

    def upload(self, caller: Caller, body: NewFile) -> responses.Upload:
        if body.media_type not in MEDIA_TYPES:
            raise Refusal(415, "unsupported_file", f"media_type: must be one of {', '.join(MEDIA_TYPES)}")
        _require_fits("size", body.size, body.media_type)
        file_id, expires_at = f"f{secrets.token_hex(16)}", ledger.timestamp(self._aws.now() + URL_SECONDS)
        post = self._store.presign(upload_key(caller.identity, file_id), _printable(body.name), body.size)
        return {"file_id": file_id, "url": post["url"], "fields": post["fields"], "expires_at": expires_at}

    def read(self, caller: Caller, refs: Sequence[FileRef]) -> list[Incoming]:
        """Check and hash each file. Nothing is written."""
        return [self._read(caller, ref, f"files[{index}]") for index, ref in enumerate(refs)]

    def keep(self, root: str, incoming: Sequence[Incoming]) -> None:
        """Give the family its own copies. Call it last before the record: no refusal takes a copy back."""
        for each in incoming:
            self._store.keep(root, each.file["sha256"], each.data, each.upload)

    def erase(self, root: str) -> None:
        self._store.erase(root)

    def _read(self, caller: Caller, ref: FileRef, where: str) -> Incoming:
        if ref.file_id:
            bucket, key = self._aws.settings.bucket, upload_key(caller.identity, ref.file_id)
            missing = f"you have no such upload; post the file to its url, and use it within {UPLOAD_DAYS * 24} hours"
        else:
            bucket, key = ref.bucket or "", ref.key or ""
            self._require_source(caller, bucket, key, where)
            missing = "there is no such object, or it is archived, or the API's role may not read or decrypt it"
        with self._store.opened(bucket, key) as found:
            if found is None:
                raise BadInput("unknown_file", f"{where}: {missing}")
            _require_fits(where, found.size)
            head = found.body.read(_HEAD_BYTES)
            media_type = media_type_of(head)
            if media_type is None:
                raise Refusal(415, "unsupported_file", f"{where}: its bytes are not a PDF, PNG, JPEG, GIF or WebP")
            _require_fits(where, found.size, media_type)
            name = found.uploaded_as if ref.file_id else key.rpartition("/")[2]
            data = head + found.body.read()
        name = _printable(name)[-limits.FILE_NAME_CHARS :] or "file"
        file = File(name=name, media_type=media_type, size=len(data), sha256=ledger.sha256(data))
        return Incoming(file, data, key if ref.file_id else "")

    def _require_source(self, caller: Caller, bucket: str, key: str, where: str) -> None:
        """The API's role can read every run's objects, so IAM alone would not keep a caller from them."""
        caller.require("context")
        settings, own = self._aws.settings, f"{quote(caller.tenant, safe='')}/" if caller.tenant else ""
        folders = tuple(f"{each.removesuffix('/')}/{own}" for each in settings.file_sources)
        if bucket in (settings.bucket, settings.archive_bucket) or not f"{bucket}/{key}".startswith(folders):
            place = f"your tenant's folder, {own}, of" if own else "a bucket or folder of"
            raise Forbidden("file_forbidden", f"{where}: it is not in {place} the construct's file_sources")


def _require_fits(where: str, size: int, media_type: str = "") -> None:
    what, most = ("an image", limits.IMAGE_BYTES) if media_type.startswith("image/") else ("a file", limits.FILE_BYTES)
    if size > most:
        raise Refusal(413, "file_too_large", f"{where}: {what} may be {most} bytes at most, and this is {size}")
