PRIORITIES: tuple[str, str, str]

class ScopeState:
    @property
    def name(self) -> str: ...
