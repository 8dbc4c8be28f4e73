"""A certificate authority, with certificates that it has signed and others."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path


def openssl(*args):
    subprocess.run(["openssl", *map(str, args)], check=True, capture_output=True)


@dataclass
class Pair:
    certificate: Path
    key: Path

    def serving(self, context=None):
        context = context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context

    def trusted(self):
        return ssl.create_default_context(cafile=self.certificate)


def make_pairs(folder):
    made = {}

    def make(name, *args):
        pair = made[name] = Pair(folder / f"{name}.pem", folder / f"{name}.key")
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pair.key]
        openssl("req", "-x509", "-days", 2, "-subj", f"/CN={name}", *key, "-out", pair.certificate, *args)

    make("ca", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", made["ca"].certificate, "-CAkey", made["ca"].key, "-addext", "basicConstraints=CA:FALSE"]
    loopback = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    make("good", *signed, *loopback)
    make("misnamed", *signed, "-addext", "subjectAltName=DNS:elsewhere.invalid")
    make("stranger", *loopback)
    return made
