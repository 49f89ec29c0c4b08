"""A Google Cloud Storage on loopback. It cannot append, rename or copy."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

BUCKET = "bucket"


class Store(ThreadingHTTPServer):
    """`objects` are by name. An upload or download for which `refuses(name)` holds gets a 403.

    `folders` are those that a bucket with a hierarchical namespace would have.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.lock, self.refuses = {}, threading.Lock(), lambda name: False
        self.folders, self.calls = set(), 0
        self.settings = {
            "token": "anon",
            "endpoint_url": f"http://127.0.0.1:{self.server_port}",
            "project": "none",
        }

    def describe(self, name):
        size = str(len(self.objects[name]))
        return {"kind": "storage#object", "bucket": BUCKET, "name": name, "size": size}

    def listing(self, prefix="", delimiter="", includeFoldersAsPrefixes="", **_):
        items, prefixes = [], set()
        if includeFoldersAsPrefixes:
            inside = (name for name in self.folders if name.startswith(prefix))
            prefixes = {name for name in inside if name[len(prefix) :].count("/") == 1}
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            if delimiter and delimiter in name[len(prefix) :]:
                prefixes.add(name[: name.index(delimiter, len(prefix)) + 1])
            else:
                items.append(self.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        bucket, _, name = url.path.partition("/b/")[2].partition("/o")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            answer = self.answer(unquote(name[1:]), dict(parse_qsl(url.query)), body, bucket)
        status, content = (answer, b"") if isinstance(answer, int) else (200, answer)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        with suppress(ConnectionError):  # gcsfs asks two questions at once, and drops one
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_DELETE = do_GET

    def answer(self, name, query, body, bucket):
        store = self.server
        store.calls += 1
        if bucket != BUCKET:
            return 404
        if self.command == "POST":
            return self.upload(query, body) if query.get("uploadType") == "multipart" else 405
        if not name:
            return store.listing(**query)
        if name not in store.objects:
            return 404
        if self.command == "DELETE":
            del store.objects[name]
            return 204
        if query.get("alt") != "media":
            return store.describe(name)
        return 403 if store.refuses(name) else store.objects[name]

    def upload(self, query, body):
        boundary = self.headers.get_boundary().encode()
        parts = body.split(b"--" + boundary)[1:3]
        about, content = (part.partition(b"\n\n")[2].removesuffix(b"\n") for part in parts)
        name = json.loads(about)["name"]
        if self.server.refuses(name):
            return 403
        if query.get("ifGenerationMatch") == "0" and name in self.server.objects:
            return 412
        self.server.objects[name] = content
        self.server.folders.update(name[: i + 1] for i, c in enumerate(name) if c == "/")
        return self.server.describe(name)

    def log_message(self, *_):
        pass


class Folders:
    """The Storage Control API. Only an empty folder can be deleted."""

    def __init__(self, store):
        from google.api_core import exceptions

        self.store, self.errors = store, exceptions

    def existing(self, request):
        self.store.calls += 1
        if (name := request.name.partition("/folders/")[2] + "/") not in self.store.folders:
            raise self.errors.NotFound(name)
        return name

    def describe(self, name):
        name = f"projects/_/buckets/{BUCKET}/folders/{name}"
        return SimpleNamespace(name=name, create_time=0, update_time=0, metageneration=1)

    async def get_folder(self, request, **_):
        return self.describe(self.existing(request))

    async def delete_folder(self, request, **_):
        name, store = self.existing(request), self.store
        if any(one.startswith(name) for one in {*store.objects, *store.folders} - {name}):
            raise self.errors.FailedPrecondition(name)
        store.folders.remove(name)

    async def list_folders(self, request, **_):
        async def found():
            for name in sorted(self.store.folders):
                if name.startswith(request.prefix):
                    yield self.describe(name)

        self.store.calls += 1
        return found()


def make_hierarchical(store, patch):
    """In this process, gcsfs takes the bucket for one with folders, and asks `Folders` for them."""
    extended = pytest.importorskip("gcsfs.extended_gcsfs")
    import fsspec

    class Client(extended.ExtendedGcsFileSystem):
        async def _get_bucket_layout(self, _):
            flat = extended.StorageClass.STANDARD, extended.CachingTier.NONE
            return extended.BucketLayout(*flat, extended.NamespaceLayout.HIERARCHICAL)

        async def _get_control_plane_client(self):
            return Folders(store)

    patch.setattr(fsspec, "filesystem", lambda _, **options: Client(**store.settings, **options))


@contextmanager
def object_store():
    """Serve `gs://bucket` to this process and its children, who then ask for no credentials."""
    config = pytest.importorskip("fsspec.config")
    with Store() as store, pytest.MonkeyPatch.context() as patch:
        # Otherwise gcsfs asks Google itself what kind of bucket this is.
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        gcsfs = pytest.importorskip("gcsfs")
        assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem, "gcsfs was imported too early"
        patch.setenv("FSSPEC_GS", json.dumps(store.settings))
        patch.setitem(config.conf, "gs", store.settings)
        threading.Thread(target=store.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()
