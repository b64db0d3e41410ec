"""git's own HTTP back end and a small git-LFS server, behind a password, on the loopback address."""

import base64
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

PASSWORD = "s3cret/p@ss"


class GitServer(ThreadingHTTPServer):
    """Serves the repositories under `root`."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.url_with_login = self.url.replace("//", f"//someone:{quote(PASSWORD, safe='')}@")
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, code, body=b"", **headers):
        self.send_response(code)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        body, (path, _, query) = (
            self.rfile.read(int(self.headers["Content-Length"] or 0)),
            self.path.partition("?"),
        )
        if (
            self.headers["Authorization"]
            != "Basic " + base64.b64encode(f"someone:{PASSWORD}".encode()).decode()
        ):
            return self.answer(401, WWW_Authenticate='Basic realm="git"')
        if path.endswith("/objects/batch"):
            objects = [
                each | {"actions": {"download": {"href": f"{self.server.url}/content/{each['oid']}"}}}
                for each in json.loads(body)["objects"]
            ]
            batch = json.dumps({"objects": objects}).encode()
            return self.answer(200, batch, Content_Type="application/vnd.git-lfs+json")
        if path.startswith("/content/"):
            return self.answer(
                200, next(self.server.root.glob(f"*/.git/lfs/objects/*/*/{path[9:]}")).read_bytes()
            )
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "PATH_INFO": unquote(path),
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        said = subprocess.run(
            ["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True
        )
        head, _, content = said.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self.answer(int(headers.pop("Status", "200")[:3]), content, **headers)

    do_POST = do_GET
