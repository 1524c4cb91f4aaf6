"""The test kit: a simulated runtime, a scripted model for the real one, and conformance suites.

Names load on first use, because pytest imports this package in every project that has missiond installed.
"""

lazy from .clock import VirtualWallClock
lazy from .isolated_agents import IsolatedAgents
lazy from .isolated_opencode import IsolatedOpenCode
lazy from .runtime_conformance import RuntimeConformance
lazy from .runtime_conformance.stage import Stage
lazy from .scripted_model import Call, ScriptedModel, Turn
lazy from .simulator.catalog import DEFAULT_CATALOG
lazy from .simulator.daemon import SimulatedDaemon, open_simulated_daemon
lazy from .simulator.faults import Fault
lazy from .simulator.runtime import SimulatedRuntime
lazy from .simulator.session import SimulatedSession
lazy from .simulator.turn import SimulatedTurn
lazy from .store_conformance import StoreConformance

__all__ = [
    "DEFAULT_CATALOG",
    "Call",
    "Fault",
    "IsolatedAgents",
    "IsolatedOpenCode",
    "RuntimeConformance",
    "ScriptedModel",
    "SimulatedDaemon",
    "SimulatedRuntime",
    "SimulatedSession",
    "SimulatedTurn",
    "Stage",
    "StoreConformance",
    "Turn",
    "VirtualWallClock",
    "open_simulated_daemon",
]
