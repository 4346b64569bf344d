"""An OIDC issuer for the client credentials grant, over TLS on loopback: oidc_issuer.py DIRECTORY PORT.

Issues a token to any client whose secret is CLIENT_SECRET, and appends it to the file `issued`. The audience is the
requested scope (default `kafka`). The lifetime is 3600 seconds, or 6 if the client id starts with `brief`.
"""

import base64
import json
import os
import ssl
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote_plus

CLIENT_SECRET = "issuer-secret+/="


def encode_base64url(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def run_openssl(*arguments, text=""):
    return subprocess.run(["openssl", *arguments], input=text.encode(), capture_output=True, check=True).stdout


def sign_jwt(claims):
    text = f"{encode_base64url({'alg': 'RS256', 'kid': 'only'})}.{encode_base64url(claims)}"
    return f"{text}.{encode_base64url(run_openssl('dgst', '-sha256', '-sign', 'issuer.key', text=text))}"


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        client_id, _, secret = base64.b64decode(self.headers["Authorization"].split()[1]).decode().partition(":")
        # Like many issuers, accept the secret either verbatim or form-encoded as RFC 6749 specifies.
        if CLIENT_SECRET not in (secret, unquote_plus(secret)):
            return self.send_json(
                401, {"error": "invalid_client", "error_description": f"invalid client secret {secret}"}
            )
        if form.get("grant_type") != "client_credentials":
            return self.send_json(400, {"error": "unsupported_grant_type"})
        now, lifetime_seconds = int(time.time()), 6 if client_id.startswith("brief") else 3600
        token = sign_jwt(
            {"sub": client_id, "aud": form.get("scope", "kafka"), "iat": now, "exp": now + lifetime_seconds}
        )
        with open("issued", "a") as token_log:
            token_log.write(f"{client_id} {token}\n")
        return self.send_json(200, {"access_token": token, "token_type": "Bearer", "expires_in": lifetime_seconds})

    def send_json(self, status, body):
        body = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


os.chdir(sys.argv[1])
modulus = bytes.fromhex(run_openssl("rsa", "-in", "issuer.key", "-noout", "-modulus").decode().split("=")[1])
public_jwk = {"kty": "RSA", "kid": "only", "alg": "RS256", "use": "sig", "n": encode_base64url(modulus), "e": "AQAB"}
Path("jwks.json").write_text(json.dumps({"keys": [public_jwk]}))
tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls_context.load_cert_chain("server.pem", "server.key")
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), TokenHandler)
server.socket = tls_context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
