"""TLS for the servers on loopback."""

from pathlib import Path

import trustme

LOOPBACK = "127.0.0.1"


def issue(directory: Path) -> Path:
    """Write tls.pem, which holds a certificate and its key, and return the path of its CA's certificate."""
    authority = trustme.CA()
    authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(directory / "tls.pem")
    (directory / "tls.pem").chmod(0o600)
    authority.cert_pem.write_to_path(directory / "ca.pem")
    return directory / "ca.pem"
