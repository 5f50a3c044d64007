"""New passwords and keys for one Airflow. As a script it prints the `.env` that docker-compose.yaml reads."""

import base64
import secrets

PASSWORDS = ("ADMIN_PASSWORD", "POSTGRES_PASSWORD", "REDIS_PASSWORD")


def airflow_keys() -> dict[str, str]:
    names = ("AIRFLOW__CORE__FERNET_KEY", "AIRFLOW__API__SECRET_KEY", "AIRFLOW__API_AUTH__JWT_SECRET")
    sizes = (32, 32, 64)
    return {
        name: base64.urlsafe_b64encode(secrets.token_bytes(size)).decode()
        for name, size in zip(names, sizes, strict=True)
    }


def new_password() -> str:
    return secrets.token_hex(12)


if __name__ == "__main__":
    for name, value in {**{name: new_password() for name in PASSWORDS}, **airflow_keys()}.items():
        print(f"{name}={value}")
