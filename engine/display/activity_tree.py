"""The tree of a mission's observed sessions, shared by the dashboard and the terminal."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from missiond_protocol.activity import Activity, SessionActivity


class SessionTree:
    def __init__(self, activity: Activity) -> None:
        self.sessions = {session.session_id: session for session in activity.sessions}
        self.roots = [session for session in activity.sessions if session.parent_id not in self.sessions]
        self.children: defaultdict[str | None, list[SessionActivity]] = defaultdict(list)
        for session in activity.sessions:
            self.children[session.parent_id].append(session)

    def get_busy_ids(self) -> set[str]:
        """Return the ids of the sessions that are active or wait for input, and of their ancestors."""
        busy: set[str] = set()
        for session in reversed(self.sessions.values()):  # parents are listed before their children
            has_busy_child = any(child.session_id in busy for child in self.children[session.session_id])
            if session.active or session.waiting or has_busy_child:
                busy.add(session.session_id)
        return busy

    def walk(
        self, roots: Sequence[SessionActivity], included: Container[str], depth: int = 0
    ) -> Iterator[tuple[int, SessionActivity]]:
        """Yield (depth, session) depth-first, skipping subtrees whose root is not in `included`."""
        stack = [(depth, session) for session in reversed(roots)]  # avoids the recursion limit
        while stack:
            level, session = stack.pop()
            if session.session_id in included:
                yield level, session
                stack += [(level + 1, child) for child in reversed(self.children[session.session_id])]
