from airflow_provider_flows.hooks.keys import shared_secret
from airflow_provider_flows.state.sealing import Seal, derive_key


def seal():
    return Seal(derive_key(shared_secret("open", "api"), "raw.t"))


def test_only_the_same_passwords_open_what_was_sealed(set_connection):
    set_connection("open", conn_type="generic")
    set_connection("api", conn_type="generic", password="first")
    sealed = seal().close(b"ann@example.com")
    assert b"ann" not in sealed
    assert seal().open(sealed) == b"ann@example.com"
    set_connection("api", conn_type="generic", password="second")
    assert seal().open(sealed) is None


def test_connections_without_passwords_leave_the_fernet_key_or_no_secret(set_connection, monkeypatch):
    set_connection("open", conn_type="generic")
    for key in ("a-fernet-key", ""):
        monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", key)
        assert shared_secret("open") == (key or None)
