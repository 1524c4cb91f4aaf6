"""One measurement of LangGraph or DBOS. `throughput.py` runs this with the peers' own Python.

    throughput_peers.py VARIANT DIRECTORY RUNS STEPS    prints durable steps a second

A step does no work but to return a short text. Each peer gets its best case: SQLite in WAL mode, a warm-up,
and both its threaded and its asyncio interface. All of them sync each commit, as missiond does.
"""

import asyncio
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypedDict

RESULT = "The lexer is ported, and its tests pass."
SYNCHRONOUS_FULL = 2


def create_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE created (unused)")
    # Neither peer sets `synchronous`, so their connections have this build's default.
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("SELECT * FROM created")
        if connection.execute("PRAGMA synchronous").fetchone() != (SYNCHRONOUS_FULL,):
            sys.exit("This Python's SQLite does not sync each commit by default, so nothing can be compared.")


def time_on_threads(run, runs):
    run("warm-up")
    with ThreadPoolExecutor(runs) as pool:
        started = time.perf_counter()
        list(pool.map(run, map(str, range(runs))))
        return time.perf_counter() - started


async def time_on_asyncio(run, runs):
    await run("warm-up")
    started = time.perf_counter()
    await asyncio.gather(*(run(str(number)) for number in range(runs)))
    return time.perf_counter() - started


class Progress(TypedDict):
    done: int
    result: str


def advance(state):
    return {"done": state["done"] + 1, "result": RESULT}


def build_loop_graph(node, steps, checkpointer):
    from langgraph.graph import END, START, StateGraph

    graph = StateGraph(Progress)
    graph.add_node("step", node)
    graph.add_edge(START, "step")
    graph.add_conditional_edges("step", lambda state: END if state["done"] == steps else "step")
    return graph.compile(checkpointer=checkpointer)


def start_graph(invoke, name, steps):
    config = {"configurable": {"thread_id": name}, "recursion_limit": steps + 10}
    return invoke({"done": 0, "result": ""}, config, durability="sync")


def langgraph_threads(path, runs, steps):
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(str(path)) as saver:
        graph = build_loop_graph(advance, steps, saver)
        return time_on_threads(lambda name: start_graph(graph.invoke, name, steps), runs)


def langgraph_asyncio(path, runs, steps):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async def node(state):
        return advance(state)

    async def measure():
        async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
            graph = build_loop_graph(node, steps, saver)
            return await time_on_asyncio(lambda name: start_graph(graph.ainvoke, name, steps), runs)

    return asyncio.run(measure())


def launch_dbos(path):
    from dbos import DBOS

    DBOS(config={"name": "throughput", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
    DBOS.launch()


def dbos_threads(path, runs, steps):
    from dbos import DBOS

    @DBOS.step()
    def step():
        return RESULT

    @DBOS.workflow()
    def workflow(_name):
        for _ in range(steps):
            step()

    launch_dbos(path)
    try:
        return time_on_threads(workflow, runs)
    finally:
        DBOS.destroy()


def dbos_asyncio(path, runs, steps):
    from dbos import DBOS

    @DBOS.step()
    async def step():
        return RESULT

    @DBOS.workflow()
    async def workflow(_name):
        for _ in range(steps):
            await step()

    launch_dbos(path)
    try:
        return asyncio.run(time_on_asyncio(workflow, runs))
    finally:
        DBOS.destroy()


VARIANTS = {
    "LangGraph, threads": langgraph_threads,
    "LangGraph, asyncio": langgraph_asyncio,
    "DBOS, threads": dbos_threads,
    "DBOS, asyncio": dbos_asyncio,
}

if __name__ == "__main__":
    variant, path, (runs, steps) = sys.argv[1], Path(sys.argv[2], "peer.db"), map(int, sys.argv[3:])
    create_database(path)
    print(runs * steps / VARIANTS[variant](path, runs, steps))
