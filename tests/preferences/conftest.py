from tests.support.postgresql import database_url, postgresql  # noqa: F401
