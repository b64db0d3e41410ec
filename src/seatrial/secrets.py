"""What counts as a secret."""

import re

_SECRET = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|API_?KEY|ACCESS_KEY|CREDENTIALS)($|_(?!PATH))", re.I
)


def is_secret(name: str) -> bool:
    return _SECRET.search(name) is not None
