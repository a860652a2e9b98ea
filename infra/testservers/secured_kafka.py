"""Apache Kafka with TLS, passwords, and nothing allowed without an ACL."""

import secrets
import subprocess
from collections.abc import Iterable
from pathlib import Path

from infra.testservers.kafka import ApacheKafka
from keryx.embedded.files import write_private

ADMIN = "admin"
_LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"


class SecuredKafka(ApacheKafka):
    """`users` and ADMIN can log in, by SASL PLAIN. Only ADMIN has any rights."""

    def __init__(self, folder: Path, users: Iterable[str]) -> None:
        super().__init__(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.passwords = {user: secrets.token_hex(12) for user in (ADMIN, *users)}
        self.certificate = self.folder / "certificate.pem"
        self.admin_properties = self.folder / "admin.properties"
        trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(self.certificate)}
        as_admin = f'{_LOGIN} username="{ADMIN}" password="{self.passwords[ADMIN]}"'
        accounts = " ".join(f'user_{user}="{word}"' for user, word in self.passwords.items())
        self.extra_properties = trust | {
            "listeners": "SECURE://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}",
            "advertised.listeners": "SECURE://127.0.0.1:{port}",
            "listener.security.protocol.map": "SECURE:SASL_SSL,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "SECURE",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "listener.name.secure.plain.sasl.jaas.config": f"{as_admin} {accounts};",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(self._make_keystore()),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # The node is anonymous to its own controller; no client can be.
            "super.users": f"User:{ADMIN};User:ANONYMOUS",
        }
        java_client = trust | {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.jaas.config": f"{as_admin};",
        }
        write_private(self.admin_properties, "".join(f"{k}={v}\n" for k, v in java_client.items()))

    def login(self, user: str) -> dict[str, str]:
        """librdkafka's options for that user."""
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.certificate),
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": self.passwords[user],
        }

    def _make_keystore(self) -> Path:
        key, keystore = self.folder / "key.pem", self.folder / "keystore.pem"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", str(key), "-out", str(self.certificate)]
        subprocess.run([*request, *subject, *files], check=True, capture_output=True)
        write_private(keystore, key.read_text() + self.certificate.read_text())
        return keystore
