"""Images made from this machine's programs, and pushed to a registry over plain HTTP."""

import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import urllib.request
from pathlib import Path

import zstandard

from cooperbench.sandbox.imagename import processor_name
from tests.support import need

MACHINE = processor_name(platform.machine())
_OCI = "application/vnd.oci.image"


def busybox_layer():
    """Like an Alpine task's image: bash, git and BusyBox, with no Python and no GNU tools."""
    need("busybox")
    programs = {f"bin/{name}": shutil.which(name) for name in ("busybox", "bash", "git")}
    listed = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    libraries = {path[1:]: path for path in re.findall(r"(/\S+) \(0x", listed)}
    applets = subprocess.check_output(["busybox", "--list"], text=True).split()
    entries = {name: Path(path).read_bytes() for name, path in (programs | libraries).items()}
    entries |= {f"bin/{name}": ("link", "busybox") for name in applets if name != "busybox"}
    entries |= {"bin/git-upload-pack": ("link", "git"), "usr/bin": ("link", "../bin")}
    entries |= {"tmp/": None, "root/": None, "etc/passwd": b"root:x:0:0::/root:/bin/sh\n"}
    return layer(entries)


def layer(entries):
    """A tar archive of files (bytes), folders (None), ("link", target) and ("hard", target)."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if content is None:
                entry.type = tarfile.DIRTYPE
            elif isinstance(content, tuple):
                entry.type = tarfile.SYMTYPE if content[0] == "link" else tarfile.LNKTYPE
                entry.linkname = content[1]
            else:
                entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content) if entry.size else None)
    return buffer.getvalue()


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _zstd(content):
    """Several frames with skippable ones between them, as Podman's `zstd:chunked` has."""
    skippable = b"\x50\x2a\x4d\x18\x01\0\0\0x"
    parts = [content[start : start + 3000] for start in range(0, len(content), 3000)]
    return b"".join(zstandard.compress(part) + skippable for part in parts)


def _send(method, url, content=b"", kind="application/octet-stream"):
    request = urllib.request.Request(url, content, {"Content-Type": kind}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.headers


def push(host, name, layers, *, processors=(MACHINE,), index=False, env=(), zstd=False):
    """Push an image, or an index of one for each processor. Returns its digest."""
    repository, tag = name.split(":")
    url = f"http://{host}/v2/{repository}"

    def blob(content, kind):
        place = _send("POST", f"{url}/blobs/uploads/")["Location"]
        _send("PUT", f"{place}&digest={_digest(content)}", content)
        return {"mediaType": kind, "digest": _digest(content), "size": len(content)}

    def manifest(kind, version, **fields):
        content = json.dumps({"schemaVersion": 2, "mediaType": kind, **fields}).encode()
        _send("PUT", f"{url}/manifests/{version or _digest(content)}", content, kind)
        return {"mediaType": kind, "digest": _digest(content), "size": len(content)}

    kind = f"{_OCI}.layer.v1.tar+{'zstd' if zstd else 'gzip'}"
    packed = [blob(_zstd(x) if zstd else gzip.compress(x, 1, mtime=0), kind) for x in layers]
    entries = []
    for processor in processors:
        target = {"architecture": processor, "os": "linux"}
        config = {
            **target,
            "config": {
                "Env": [f"PATH=/usr/local/bin:/bin:{os.defpath}", *env],
                "Entrypoint": ["false"],
            },
            "rootfs": {"type": "layers", "diff_ids": list(map(_digest, layers))},
        }
        stored = blob(json.dumps(config).encode(), f"{_OCI}.config.v1+json")
        entry = manifest(
            f"{_OCI}.manifest.v1+json", not index and tag, config=stored, layers=packed
        )
        entries.append({**entry, "platform": target})
    return (manifest(f"{_OCI}.index.v1+json", tag, manifests=entries) if index else entry)["digest"]
