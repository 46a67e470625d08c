"""Finding manifests: those of this deploy in the function's own files, and any other in S3 by its hash."""

from functools import cached_property
from pathlib import Path

from stepward.definition.manifest import Manifest
from stepward.errors import FormatError
from stepward.storage.aws import Aws
from stepward.storage.cache import Recent


class Manifests:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._fetched: Recent[str, Manifest] = Recent(32)
        self._published: set[str] = set()

    @cached_property
    def deployed(self) -> dict[str, Manifest]:
        files = sorted(Path(self._aws.settings.manifests).glob("*.json"))
        return {file.stem: Manifest.parse(file.read_text(encoding="utf-8")) for file in files}

    def publish(self, manifest: Manifest) -> None:
        """Store a manifest before a run pins it, so that the API of any later deploy can read it."""
        if manifest.digest not in self._published:
            self._aws.put_object(f"manifests/{manifest.digest}.json", manifest.text.encode())
            self._published.add(manifest.digest)

    def get(self, digest: str) -> Manifest:
        if digest not in self._fetched:
            found = next((each for each in self.deployed.values() if each.digest == digest), None)
            found = found or Manifest.parse(self._aws.get_object(f"manifests/{digest}.json").decode())
            if found.digest != digest:
                raise FormatError(f"the manifest {digest} does not match its hash")
            self._fetched[digest] = found
        return self._fetched[digest]
