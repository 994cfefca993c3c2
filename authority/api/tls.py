"""The authority's certificate, for gRPC and for HTTP."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from worker_sdk.errors import InvalidRequest


@dataclass(frozen=True)
class ServerTls:
    cert: Path
    key: Path
    client_ca: Path | None = None  # With it, callers must show a certificate that it signed.

    def for_http(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            for path in filter(None, (self.cert, self.key, self.client_ca)):
                path.read_bytes()
            context.load_cert_chain(self.cert, self.key, password="")
            if self.client_ca:
                context.load_verify_locations(self.client_ca)
                context.verify_mode = ssl.CERT_OPTIONAL  # Probes show none. Every other page checks for it.
        except ssl.SSLError as error:
            raise InvalidRequest(
                "--tls-cert, --tls-key and --tls-client-ca must be PEM files, with an unencrypted key that matches "
                f"the certificate ({error.reason or 'not PEM'})"
            ) from None
        except OSError as error:
            raise InvalidRequest(f"cannot read {error.filename}: {error.strerror}") from None
        return context

    def for_grpc(self) -> grpc.ServerCredentials:
        self.for_http()  # gRPC would blame the port for a bad file.
        ca = self.client_ca.read_bytes() if self.client_ca else None
        return grpc.ssl_server_credentials([(self.key.read_bytes(), self.cert.read_bytes())], ca, ca is not None)
