"""A private CA, with a server certificate for loopback and a client certificate."""

import trustme


class Certificates:
    def __init__(self, directory):
        authority = trustme.CA()
        self.ca = directory / "ca.crt"
        authority.cert_pem.write_to_path(self.ca)
        self.server_cert, self.server_key = _write(authority.issue_cert("127.0.0.1", "localhost"), directory / "server")
        self.client_cert, self.client_key = _write(authority.issue_cert("client.test"), directory / "client")


def _write(leaf, stem):
    certificate, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
    leaf.cert_chain_pems[0].write_to_path(certificate)
    leaf.private_key_pem.write_to_path(key)
    return certificate, key
