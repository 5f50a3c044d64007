"""Encrypts what `_flows` must not hold in the clear: tokens, and rows whose personal data no step has hidden yet."""

import hashlib
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_SIZE = 12


def derive_key(secret: str, salt: str, size: int = 32) -> bytes:
    """scrypt takes a tenth of a second, and so makes a password slow to guess."""
    return hashlib.scrypt(secret.encode(), salt=salt.encode(), n=2**15, r=8, p=1, maxmem=64 << 20, dklen=size)


class Seal:
    """AES-GCM under one key."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def close(self, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_SIZE)
        return nonce + self._cipher.encrypt(nonce, data, None)

    def open(self, sealed: bytes) -> bytes | None:
        """Return None for data that is damaged, or was sealed under another key."""
        try:
            return self._cipher.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], None)
        except (InvalidTag, ValueError):
            return None
