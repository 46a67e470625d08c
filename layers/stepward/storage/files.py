"""Files in the kit's bucket. No key holds anything that a user wrote.

uploads/<hash of a principal>/<file id>    what was posted to a presigned URL, until the bucket's lifecycle removes it
files/<root>/<sha256>                      a family's own copy, which is all that a model reads
files/<root>/<an upload's key>             empty: it tells an erasure of that upload
"""

import base64
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import IO

from botocore.exceptions import ClientError

from stepward.errors import FormatError
from stepward.formats import Json
from stepward.journal.memory import File
from stepward.ledger import sha256
from stepward.storage.aws import MISSING, Aws, error_code

UPLOADS, FILES = "uploads", "files"
#: How long a presigned URL works, and how long what was posted to it is kept.
URL_SECONDS = 15 * 60
UPLOAD_DAYS = 1

_UNREADABLE = (*MISSING, "NoSuchBucket", "InvalidObjectState")


@dataclass(frozen=True)
class Opened:
    """An object, none of which has been read yet."""

    size: int
    body: IO[bytes]
    metadata: dict[str, str]

    @property
    def uploaded_as(self) -> str:
        return base64.urlsafe_b64decode(self.metadata.get("name", "")).decode(errors="replace")


def upload_key(principal: str, file_id: str) -> str:
    """The caller is part of the key, so no id names another's upload."""
    return f"{UPLOADS}/{sha256(principal)}/{file_id}"


class FileStore:
    def __init__(self, aws: Aws) -> None:
        self._aws, self._bucket = aws, aws.settings.bucket

    def presign(self, key: str, name: str, size: int) -> Json:
        """The `url` and `fields` of a POST that can write only this key, under this name, with at most `size` bytes."""
        fields = {"x-amz-meta-name": base64.urlsafe_b64encode(name.encode()).decode()}
        conditions = [dict(fields), ["content-length-range", 1, size]]
        return dict(self._aws.presigner.generate_presigned_post(self._bucket, key, fields, conditions, URL_SECONDS))

    @contextmanager
    def opened(self, bucket: str, key: str) -> Iterator[Opened | None]:
        """One request gives the size and the bytes, so the object cannot change between them."""
        try:
            found = self._aws.client("s3").get_object(Bucket=bucket, Key=key)
        except ClientError as error:
            if error_code(error) not in _UNREADABLE:
                raise
            found = None
        if found is None:
            yield None
        else:
            with closing(found["Body"]) as body:
                yield Opened(found["ContentLength"], body, found["Metadata"])

    def keep(self, root: str, digest: str, data: bytes, upload: str) -> None:
        """`upload` is the key of the upload that the bytes came from, if they did."""
        if upload:
            self._aws.put_object(f"{FILES}/{root}/{upload}", b"")
        self._aws.put_object(f"{FILES}/{root}/{digest}", data)

    def read(self, root: str, file: File) -> bytes:
        key = f"{FILES}/{root}/{file['sha256']}"
        with self.opened(self._bucket, key) as found:
            if found is None:
                raise FormatError(f"the file {key} is gone from the kit's bucket, or this role may not read it")
            if found.size != file["size"] or sha256(data := found.body.read()) != file["sha256"]:
                raise FormatError(f"the file {key} no longer matches its hash in the ledger")
        return data

    def erase(self, root: str) -> None:
        """An upload goes before the note of it, so that an erasure which is cut short can be repeated.

        The kit's bucket has no versioning. If someone turns it on, a plain delete would only hide the bytes.
        """
        folder = f"{FILES}/{root}/"
        for version in list(self._aws.versions(self._bucket, folder)):
            noted = version["Key"].removeprefix(folder)
            uploads = self._aws.versions(self._bucket, noted) if noted.startswith(f"{UPLOADS}/") else ()
            for each in (*uploads, version):
                self._aws.client("s3").delete_object(**each)
