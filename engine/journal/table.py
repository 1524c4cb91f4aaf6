"""Side records: durable data that is not part of a mission's map and does not raise its revision."""

from msgspec import DecodeError, json

from .store import Put, Remove, StoreFailure


class Table[T]:
    """One kind of side record. Its type is stored: add fields with defaults, and never change one."""

    def __init__(self, kind: str, of: type[T]) -> None:
        self.kind = kind
        self._decoder = json.Decoder(of)

    def put(self, key: str, value: T, rank: int = 0) -> Put:
        return Put(self.kind, key, json.encode(value), rank)

    def remove(self, key: str) -> Remove:
        return Remove(self.kind, key)

    def decode(self, key: str, body: bytes) -> T:
        try:
            return self._decoder.decode(body)
        except (DecodeError, UnicodeError) as error:
            raise StoreFailure(f"The journal's {self.kind} record {key} is unreadable: {error}") from None
