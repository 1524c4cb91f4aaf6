// The plugin against a fake OpenCode context, a real engine socket and a real HTTP provider.

import assert from "node:assert/strict";
import { on, once } from "node:events";
import http from "node:http";
import net from "node:net";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import plugin from "../../engine/runtime/opencode/gate/missiond.js";

const PARENT_IDS = { ses_child: "ses_root", ses_twin: "ses_root" };
const MODEL = { providerID: "provider", id: "model" };

async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.closeAllConnections?.();
    server.close();
  });
  return server.address().port;
}

/** Starts the plugin as a new OpenCode process would. `stored` is its persistent storage. */
async function startPlugin({ stored = new Map(), pluginIds = ["missiond"] } = {}) {
  for (const key of Object.getOwnPropertySymbols(globalThis)) {
    if (key.description?.startsWith("missiond.gate")) delete globalThis[key];
  }
  const hooks = {};
  const hook = async (name, callback) => Object.assign(hooks, { [name]: callback });
  const host = { hooks, stored, interruptedIds: [] };
  host.dispose = await plugin.setup({
    location: { directory: "/project" },
    session: {
      hook,
      get: async ({ sessionID }) => {
        if (sessionID === "ses_unreadable") throw new Error("The database is locked");
        return { parentID: PARENT_IDS[sessionID] };
      },
      interrupt: async ({ sessionID }) => host.interruptedIds.push(sessionID),
    },
    tool: { hook },
    event: { subscribe: () => [] },
    plugin: { list: async () => ({ data: pluginIds.map((id) => ({ id, source: { type: "local" } })) }) },
    rpc: { register: async (_, methods) => Object.assign(host, methods) },
    storage: {
      get: async (key) => stored.get(key),
      set: async (key, value) => void stored.set(key, value),
      remove: async (key) => void stored.delete(key),
    },
  });
  host.requestModel = (sessionID) => hooks["model.request"]({ sessionID, model: MODEL, kind: "primary" });
  return host;
}

/** Connects an engine that has registered `ses_root`. */
async function connectEngine(t, host) {
  const server = net.createServer();
  const port = await listen(t, server);
  await host.connect({ version: 1, port, token: "token", tools: ["mission_report"], publicTools: [] });
  const [socket] = await once(server, "connection");
  t.after(() => socket.destroy());
  const lines = on(createInterface({ input: socket }), "line");
  const readLine = async () => (await lines.next()).value[0];
  assert.equal(await readLine(), "token");
  const engine = {
    send: (command) => socket.write(`${JSON.stringify({ rootId: "ses_root", ...command })}\n`),
    async receive(type) {
      for (;;) {
        const message = JSON.parse(await readLine());
        if (message.type === type) return message;
      }
    },
    async call(command) {
      engine.send({ ...command, replyId: 1 });
      return (await engine.receive("reply")).value;
    },
    async admitNext() {
      const { request } = await engine.receive("request");
      engine.send({ type: "admit", id: request.id });
      return request;
    },
  };
  await engine.call({ type: "register", workerTools: [] });
  return engine;
}

async function isPending(promise) {
  return Promise.race([promise.then(() => false), setImmediate(true)]);
}

async function sendRequest(host, port) {
  const request = new Request(`http://127.0.0.1:${port}/`, { method: "POST", body: "prompt" });
  const event = { sessionID: "ses_root", model: MODEL, kind: "primary", request };
  await host.hooks["http.request"](event);
  event.response = await fetch(event.request);
  await host.hooks["http.response"](event);
  return event.response;
}

test("after a restart with no engine, only a registered family waits", async (t) => {
  const first = await startPlugin();
  await connectEngine(t, first);
  const host = await startPlugin({ stored: first.stored });
  assert.equal(await isPending(host.requestModel("ses_child")), true);
  assert.equal(await isPending(host.requestModel("ses_unrelated")), false);
  assert.equal(await isPending(host.requestModel("ses_unreadable")), false);

  await host.hooks.prompt({ sessionID: "ses_child", prompt: { text: "Hello?" } });
  assert.deepEqual(host.interruptedIds, ["ses_child"]);
  assert.equal(await isPending(host.requestModel("ses_child")), false);
  await host.hooks.prompt({ sessionID: "ses_root", prompt: { text: "Assignment" }, metadata: { missiond: {} } });
  assert.equal(await isPending(host.requestModel("ses_root")), true);
});

test("a request without response headers is aborted and sent again", async (t) => {
  const host = await startPlugin();
  const engine = await connectEngine(t, host);
  const provider = http.createServer();
  const port = await listen(t, provider);
  await Promise.all([host.requestModel("ses_root"), engine.admitNext()]);
  const response = sendRequest(host, port);
  const [, abandoned] = await once(provider, "request");

  engine.send({ type: "close", excludedIds: [] });
  const [result] = await Promise.all([engine.receive("result"), once(abandoned, "close")]);
  assert.equal(result.outcome, "cut");

  const [[request, reply]] = await Promise.all([once(provider, "request"), engine.admitNext()]);
  reply.end(`answer to ${await request.toArray()}`);
  assert.equal(await (await response).text(), "answer to prompt");
});

test("behind another plugin, a request counts as running until its stream can be cut", async (t) => {
  const host = await startPlugin({ pluginIds: ["authentication", "missiond"] });
  const engine = await connectEngine(t, host);
  const provider = http.createServer();
  const port = await listen(t, provider);
  await Promise.all([host.requestModel("ses_root"), engine.admitNext()]);
  const response = sendRequest(host, port);
  const [, reply] = await once(provider, "request");

  engine.send({ type: "close", excludedIds: [] });
  assert.deepEqual(await engine.call({ type: "inspect" }), { ses_root: [""] });
  reply.write("partial");
  await once(reply, "close");
  await engine.admitNext();
  await assert.rejects((await response).text(), /missiond paused this response/);
  const retry = { sessionID: "ses_root", attempt: 2, decision: { retry: false } };
  host.hooks.retry(retry);
  assert.deepEqual(retry.decision, { retry: true, delay: 0 });
});

test("an admission of a user's turn is void once the gate has closed", async (t) => {
  const host = await startPlugin();
  const engine = await connectEngine(t, host);
  await host.hooks.prompt({ sessionID: "ses_root", prompt: { text: "Hello?" } });
  const admission = host.requestModel("ses_root");
  const { request } = await engine.receive("request");
  assert.equal(request.isUserTurn, true);

  engine.send({ type: "close", excludedIds: [] });
  engine.send({ type: "admit", id: request.id });
  assert.deepEqual(await engine.call({ type: "inspect" }), { ses_root: [] });
  assert.equal(await isPending(admission), true);
});

test("each of two launches with equal prompts stays reserved until a child exists", async (t) => {
  const host = await startPlugin();
  const engine = await connectEngine(t, host);
  const launches = ["a", "b"].map((id) => ({ sessionID: "ses_root", id, tool: "subagent", input: { prompt: "Go" } }));
  for (const launch of launches) await Promise.all([host.hooks["execute.before"](launch), engine.admitNext()]);

  await host.hooks.prompt({ sessionID: "ses_child", prompt: { text: "Preamble\nGo" } });
  host.hooks["execute.after"]({ ...launches[1], result: { metadata: { sessionID: "ses_child" } } });
  await host.hooks.prompt({ sessionID: "ses_twin", prompt: { text: "Preamble\nGo" } });
  assert.equal((await engine.receive("result")).childId, "ses_child");
  assert.equal((await engine.receive("result")).childId, "ses_twin");
});

test("a mission tool call that fails during a pause is reported at Play", async (t) => {
  const host = await startPlugin();
  const engine = await connectEngine(t, host);
  const call = { sessionID: "ses_root", id: "a", tool: "mission_report" };
  await Promise.all([host.hooks["execute.before"](call), engine.admitNext()]);
  await engine.call({ type: "close", excludedIds: [], pauseId: "pause" });
  host.hooks["execute.after"]({ ...call, status: "error" });
  await engine.call({ type: "close", excludedIds: [], pauseId: "pause" });
  assert.equal(await engine.call({ type: "open" }), null);
});

test("removing the plugin fails a waiting call instead of leaving it hanging", async (t) => {
  const host = await startPlugin();
  const engine = await connectEngine(t, host);
  const admission = host.requestModel("ses_root");
  await engine.receive("request");

  t.mock.timers.enable({ apis: ["setTimeout"] });
  host.dispose();
  t.mock.timers.runAll();
  await assert.rejects(admission, /the gate plugin was unloaded/);
});
