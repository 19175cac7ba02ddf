"""Throwaway TLS credentials: one key and its certificate, which every part of one cluster shares."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Security

_FILE = "credentials.pem"


def new_credentials() -> bytes:
    """A private key and its self-signed certificate, as PEM.

    Dask's `Security.temporary` will not do. A node whose clock is two seconds behind refuses its certificate,
    and it copies its key to a temporary file for each TLS context, where a killed process leaves it.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "twindex")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=365),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret + certificate.public_bytes(pem)


def credentials_path(folder: Path) -> Path:
    return folder / _FILE


def write_credentials(folder: Path, credentials: bytes) -> None:
    """Only this user can read the file, whatever the umask."""
    with open(credentials_path(folder), "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(credentials)


def security_from(folder: Path) -> "Security":
    from distributed import Security

    roles = (f"tls_{role}_{part}" for role in ("client", "scheduler", "worker") for part in ("key", "cert"))
    files = dict.fromkeys(("tls_ca_file", *roles), str(credentials_path(folder)))
    return Security(require_encryption=True, **files)
