"""Servers on loopback that give out a folder, as a web server or as S3, and fail when told to."""

import os
import threading
from contextlib import contextmanager

import pytest
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.utils import send_file
from werkzeug.wrappers import Request, Response

_CODES = {403: "AccessDenied", 500: "InternalError", 503: "ServiceUnavailable"}


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class Server:
    """Answers with `status` to the requests that `fails` picks, by their number or details."""

    def __init__(self, application):
        self._application = application
        self.fail(lambda number, request: False)
        self._server = make_server("127.0.0.1", 0, self._answer, True, request_handler=_Quiet)
        self.address = f"http://127.0.0.1:{self._server.port}"

    def fail(self, fails, status=503):
        self.fails, self.status, self.requests = fails, status, 0

    def _answer(self, environment, respond):
        number, self.requests = self.requests, self.requests + 1
        if not self.fails(number, request := Request(environment)):
            return self._application(environment, respond)
        request.get_data()
        body = f"<Error><Code>{_CODES[self.status]}</Code><Message>No</Message></Error>"
        return Response(body, self.status)(environment, respond)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def web_server(folder, dated=True):
    """It answers range requests and lists no folders. Unless `dated`, it gives only sizes."""

    @Request.application
    def answer(request):
        if not (path := folder / request.path.lstrip("/")).is_file():
            return Response(status=404)
        response = send_file(path, request.environ, "application/octet-stream")
        for header in () if dated else ("ETag", "Last-Modified"):
            del response.headers[header]
        return response

    return Server(answer)


@contextmanager
def s3_server(bucket):
    """The server, with an empty bucket, while the environment names it and forbids retries."""
    import s3fs
    from moto.server import DomainDispatcherApplication, create_backend_app

    application = DomainDispatcherApplication(create_backend_app)
    with Server(application) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", server.address)
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        patch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem(skip_instance_cache=True).mkdir(bucket)
        yield server


def upload(folder, url):
    """Every file, and the empty object by which S3's console marks each folder."""
    import s3fs

    system = s3fs.S3FileSystem(use_listings_cache=False)
    bucket, prefix, _ = system.split_path(url)
    for path in folder.rglob("*"):
        key = f"{prefix}/{path.relative_to(folder).as_posix()}" + "/" * path.is_dir()
        content = b"" if path.is_dir() else path.read_bytes()
        system.call_s3("put_object", Bucket=bucket, Key=key, Body=content)
