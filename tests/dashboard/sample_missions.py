"""Sample missions for the tests, the benchmark and the screenshots. All their text is fictional."""

import random

from missiond_protocol.selection import Execution, ModelRef, Profiles
from missiond_protocol.spec import Budget

CHECKOUT = [
    ("audit", "Audit the flow", [], "Checkout calls the old charge API in 14 places, 3 of them untested."),
    ("sandbox", "Set up a sandbox", [], "The sandbox account works, and its keys are read from `.env.test`."),
    ("client", "Payment client", ["audit", "sandbox"], "The new client wraps **payment intents**."),
    ("schema", "Migrate the orders", ["audit"], "Orders have an `intent_id`. The migration is reversible."),
    ("cards", "Card payments", ["client", "schema"], None),
    ("refunds", "Refunds", ["client", "schema"], None),
    ("webhooks", "Verify webhooks", ["client"], None),
    ("e2e", "End-to-end tests", ["cards", "refunds", "webhooks"], None),
    ("docs", "Update the runbook", ["refunds"], None),
    ("review", "Final review", ["e2e", "docs"], None),
]


def create_typical(project):
    """Create a half-finished mission with nested subagents, a briefing and a permission request."""
    run_on_daemon = project.harness.run_on_daemon
    mission = project.start(
        "Move checkout to the new payments API. Keep the old flow behind a flag, cover cards and refunds "
        "with end-to-end tests, and change nothing in `billing/`.",
        budget=Budget(cost=20),
    )
    run_on_daemon(mission.coordinator.spend, 0.62, 148_000)
    prompts = {key: mission.declare(key, title, after) for key, title, after, _ in CHECKOUT}
    workers = {}
    for number, (key, title, _, result) in enumerate(CHECKOUT[:7]):
        workers[key] = mission.launch(prompts[key], title)
        run_on_daemon(workers[key].spend, 0.21 + number % 3 * 0.17, 52_000)
        if result:
            run_on_daemon(workers[key].end_turn, result)
            mission.report(
                key, result, evidence=["`pytest tests/checkout`: 41 passed"], next=["Drop the flag."]
            )
    for title, parent in ("Find the 3-D Secure paths", "cards"), ("Test partial refunds", "refunds"):
        helper = mission.launch(title=title, parent=workers[parent])
        run_on_daemon(helper.spend, 0.08, 19_000)
    run_on_daemon(helper.ask_permission, "shell", ["npm run db:seed -- --env test"])
    mission.call(
        "briefing",
        requestID="auto",
        summary="The groundwork is done: the new client talks to the sandbox, and orders can hold a payment "
        "intent. Cards, refunds and webhooks are being built side by side.",
        achieved=[
            {"text": "The client and the migration pass their tests.", "taskKeys": ["client", "schema"]}
        ],
        ongoing=[{"text": "Three flows, one agent each.", "taskKeys": ["cards", "refunds"]}],
        next=[{"text": "End-to-end tests, then a review.", "taskKeys": ["e2e"]}],
    )
    return mission


def create_large(project):
    """Create 96 tasks in eight stages and 300 sessions. Return the mission and the active sessions."""
    run_on_daemon, rng = project.harness.run_on_daemon, random.Random(7)
    mission = project.start("Split the monolith into twelve services")
    areas = [
        "auth",
        "cart",
        "search",
        "orders",
        "stock",
        "mail",
        "users",
        "prices",
        "tax",
        "media",
        "reviews",
        "shipping",
    ]
    steps = ["Map", "Extract", "Schema", "API", "Client", "Test", "Deploy", "Document"]
    active_sessions = []
    for harness, step in enumerate(steps):
        for row, area in enumerate(areas):
            needed = {area, rng.choice(areas[max(0, row - 2) : row + 3])} if harness else ()
            key = f"{step}-{area}".lower()
            prompt = mission.declare(
                key, f"{step} {area}", [f"{steps[harness - 1]}-{a}".lower() for a in needed]
            )
            if harness > 4:
                continue
            worker = mission.launch(prompt, f"{step} {area}")
            helpers = run_on_daemon(
                worker.grow, [3 if key == "map-auth" else 4], busy="all" if harness == 4 else "none"
            )
            for session in worker, *helpers:
                run_on_daemon(session.spend, rng.random() / 4, 20_000)
            if harness == 4:
                active_sessions += [worker, *helpers]
            else:
                run_on_daemon(worker.end_turn, "Done.")
                mission.report(key, f"The {area} service is through this step, and its tests pass.")
    return mission, active_sessions


def create_comparison(project, observation="The first is shorter and says why.", criterion="Clarity"):
    small, large = (ModelRef(provider_id="simulated", id=name) for name in ("small", "large"))
    roles = {"model-a": Execution(model=small), "model-b": Execution(model=large)}
    mission = project.start(
        "Which model writes better release notes?", template="compare", profiles=Profiles(roles=roles)
    )
    for side in roles:
        mission.declare(side, f"Attempt {side[-1].upper()}", role=side, brief="Write the notes for 2.4.")
        mission.report(side, "The notes are written.")
    mission.declare("judge", "Judge both", roles, role="comparator")
    evidence = [{"kind": "file", "path": "NOTES.md", "sha256": "0" * 64}]
    scores = [(criterion, 8, 6.5, observation), ("Accuracy", 6, 9, "The first misses a breaking change.")]
    results = [
        {"criterion": c, "a": a, "b": b, "observation": o, "evidence": evidence} for c, a, b, o in scores
    ]
    artifact = {
        "version": 1,
        "kind": "comparison",
        "runRefs": list(roles),
        "results": results,
        "verdict": "b",
    }
    mission.report("judge", "Y is the more accurate.", artifact=artifact)
    return mission
