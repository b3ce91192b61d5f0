"""The merge rules as a plain fold over dictionaries, which tests hold the command to."""

from dataclasses import dataclass, field

COMBINE = {"sum": lambda old, new: old + new, "min": min, "max": max, "first": lambda old, _: old}


@dataclass
class Fold:
    """A table whose key is `id`."""

    columns: list[str]
    sequence: str | None = None
    aggregates: dict[str, str] = field(default_factory=dict)
    rows: dict[int, dict] = field(default_factory=dict)
    tombstones: dict[int, int] = field(default_factory=dict)

    def flags(self):
        """The flags that give a table the same rules."""
        flags = ["--sequence-column", self.sequence] if self.sequence else []
        if self.aggregates:
            flags += ["--aggregate", ",".join(map(":".join, self.aggregates.items()))]
        return flags

    def upsert(self, write, *, is_partial):
        key = write["id"]
        if self.sequence and self.is_late(key, write[self.sequence]):
            return
        self.tombstones.pop(key, None)

        old = self.rows.get(key, dict.fromkeys(self.columns))
        new = {name: write.get(name, old[name] if is_partial else None) for name in self.columns}
        for name, function in self.aggregates.items():
            if write.get(name) is None:
                new[name] = old[name]
            elif old[name] is not None:
                new[name] = COMBINE[function](old[name], write[name])
        self.rows[key] = new

    def delete(self, write):
        key = write["id"]
        value = write.get(self.sequence)
        if value is not None:
            if self.is_late(key, value):
                return
            self.tombstones[key] = value
        self.rows.pop(key, None)

    def is_late(self, key, value):
        bars = [self.tombstones.get(key), self.rows.get(key, {}).get(self.sequence)]
        return any(bar is not None and value < bar for bar in bars)
