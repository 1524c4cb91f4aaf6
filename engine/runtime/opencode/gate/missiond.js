// missiond gate plugin. Managed by missiond: `missiond plugin status|install|remove`. Edits are overwritten.
//
// A session of a registered family sends a model request or runs a tool only after missiond has admitted it.
// This file contains no admission policy. `wire.py` in the missiond package defines the messages.

import net from "node:net";
import { createInterface } from "node:readline";

const PROTOCOL_VERSION = 1;
const PLUGIN_ID = "missiond";
const CUT_MESSAGE = "missiond paused this response";
const UNLOAD_GRACE_MS = 5_000;
const MAX_CACHED_SESSIONS = 50_000;
const DEFAULT_SHELL_TIMEOUT_MS = 120_000;
// OpenCode retries a step 10 times. From this attempt on the response is buffered, so a cut needs no retry.
const FIRST_BUFFERED_ATTEMPT = 6;
const MAX_BUFFERING_MS = 120_000;
// The built-in response hook of this provider runs before this plugin's, and must see the real response.
const PROVIDERS_WITH_RESPONSE_HOOKS = /^snowflake/;
/** The real request and its call, by the placeholder that OpenCode fetches instead. */
const DEFERRED_REQUESTS = new WeakMap();
const EVENT_TYPES = [
  "session.execution.succeeded",
  "session.execution.failed",
  "session.execution.interrupted",
  "shell.created",
  "shell.exited",
  "shell.deleted",
];

/** One model request or tool call. Each admission has its own id, because a cut request is admitted again. */
class Call {
  createdAt = Date.now();
  /** @type {"idle" | "waiting" | "admitted" | "ended"} */
  state = "idle";
  isRevoked = false;
  /** Closes the connection to the provider. Set only while that is possible. */
  abort = null;
  #admission = null;

  constructor(session, key, fields) {
    Object.assign(this, { session, key, fields });
    session.calls.get(key)?.end("failed");
    session.calls.set(key, this);
  }

  /** Resolves on admission, and rejects if the call ends first. */
  acquire(kind = this.fields.kind) {
    if (this.state === "ended") return Promise.reject(new Error("missiond: the call was cancelled"));
    Object.assign(this, { kind, state: "waiting", isRevoked: false });
    this.#admission = Promise.withResolvers();
    this.sendRequest();
    return this.#admission.promise;
  }

  sendRequest() {
    const { root, id: sessionId, isUserTurn } = this.session;
    this.#sendResult("failed");
    if (root.connection) {
      // OpenCode evaluates this module once for each location, so a counter in it would repeat ids.
      this.id = ++globalThis[GATE_KEY].lastCallId;
      root.connection.calls.set(this.id, this);
      const isAdmitted = this.state === "admitted";
      const request = { ...this.fields, kind: this.kind, id: this.id, rootId: root.id, sessionId };
      root.connection.send({ type: "request", request: { ...request, isUserTurn, isAdmitted } });
    } else if (isUserTurn || root.isWithdrawn) this.admit();
  }

  admit() {
    if (this.state !== "waiting") return;
    this.state = "admitted";
    this.#admission.resolve();
  }

  release(outcome, childId) {
    this.#sendResult(outcome, childId);
    this.state = "idle";
  }

  end(outcome, reason = "the call was cancelled") {
    if (this.state === "ended") return;
    if (this.state === "waiting") this.#admission.reject(new Error(`missiond: ${reason}`));
    this.release(this.state === "admitted" ? outcome : "failed");
    this.state = "ended";
    this.abort?.();
    this.session.calls.delete(this.key);
  }

  #sendResult(outcome, childId) {
    const { connection } = this.session.root;
    if (connection?.calls.delete(this.id)) connection.send({ type: "result", id: this.id, outcome, childId });
  }
}

/** The timeout of a shell command. It replaces OpenCode's own, which would expire during a Pause. */
class ShellTimer {
  #handle = null;
  #startedAt = 0;
  hasExpired = false;

  constructor(root, directory, { command, timeout, background }) {
    Object.assign(this, { root, directory, command, isBackground: background === true });
    this.timeoutMs = this.remainingMs = timeout ?? (this.isBackground ? 0 : DEFAULT_SHELL_TIMEOUT_MS);
  }

  start() {
    if (this.#handle) return;
    this.#startedAt = performance.now();
    this.#handle = setTimeout(() => this.#expire(), Math.min(Math.max(this.remainingMs, 0), 2 ** 31 - 1));
  }

  stop() {
    if (!this.#handle) return;
    clearTimeout(this.#handle);
    this.#handle = null;
    this.remainingMs -= performance.now() - this.#startedAt;
  }

  #expire() {
    this.stop();
    this.hasExpired = true;
    this.root.connection?.send({ type: "timeout", shellId: this.shellId, directory: this.directory });
  }
}

/** The gate's state for one registered family. */
class Root {
  sessions = new Map();
  shellTimers = new Map();
  connection = null;
  isClosed = false;
  isWithdrawn = false;
  /** The id of the Pause that closed the gate, until a turn of the family is interrupted or fails. */
  pauseId = null;
  #lastPauseId = null;
  environment = null;

  constructor(id, workerTools) {
    Object.assign(this, { id, workerTools });
  }

  getSession(id) {
    if (!this.sessions.has(id)) this.sessions.set(id, { id, root: this, calls: new Map(), isUserTurn: false });
    return this.sessions.get(id);
  }

  listCalls() {
    return [...this.sessions.values()].flatMap((session) => [...session.calls.values()]);
  }

  setConnection(connection) {
    for (const call of this.listCalls()) this.connection?.calls.delete(call.id);
    this.connection = connection;
    for (const call of this.listCalls()) if (["waiting", "admitted"].includes(call.state)) call.sendRequest();
    for (const timer of this.shellTimers.values()) if (timer.hasExpired) timer.start();
  }

  close(excludedIds, pauseId) {
    this.isClosed = true;
    if (pauseId && pauseId !== this.#lastPauseId) this.pauseId = this.#lastPauseId = pauseId;
    const excluded = new Set(excludedIds);
    for (const session of this.sessions.values()) {
      if (excluded.has(session.id)) continue;
      const wasUserTurn = session.isUserTurn;
      session.isUserTurn = false;
      for (const call of session.calls.values()) {
        // A new id invalidates an admission that was granted for the user's turn and is still in transit.
        if (call.state === "waiting" && wasUserTurn) call.sendRequest();
        if (call.state !== "admitted" || call.kind !== "model") continue;
        call.isRevoked = true;
        call.abort?.();
      }
    }
    for (const timer of this.shellTimers.values()) if (!excluded.has(timer.sessionId)) timer.stop();
  }

  open() {
    this.isClosed = false;
    for (const timer of this.shellTimers.values()) timer.start();
  }
}

/** The state that all locations of one OpenCode process share. */
class Gate {
  locations = new Map();
  /** By directory: the mission tools that are registered there, and those that an unrelated root can use. */
  toolsByDirectory = new Map();
  lastCallId = 0;
  #connections = new Map();
  #roots = new Map();
  #lineages = new Map();

  /** Returns the session's parent id and, if its family is registered, its state. It never throws. */
  async resolve(context, sessionId) {
    try {
      const { parentId, rootId } = await this.#getLineage(context, sessionId);
      if (!this.#roots.has(rootId)) {
        const stored = await context.storage.get(`root/${rootId}`);
        if (!this.#roots.has(rootId)) this.#roots.set(rootId, stored ? new Root(rootId, stored.workerTools) : null);
      }
      return { parentId, session: this.#roots.get(rootId)?.getSession(sessionId) };
    } catch {
      return {};
    }
  }

  findSession(sessionId) {
    return this.#roots.get(this.#lineages.get(sessionId)?.rootId)?.sessions.get(sessionId);
  }

  async #getLineage(context, sessionId) {
    if (!this.#lineages.has(sessionId)) {
      const { parentID: parentId } = await context.session.get({ sessionID: sessionId });
      const rootId = parentId ? (await this.#getLineage(context, parentId)).rootId : sessionId;
      if (this.#lineages.size >= MAX_CACHED_SESSIONS) this.#evictUnregistered();
      this.#lineages.set(sessionId, { parentId, rootId });
    }
    return this.#lineages.get(sessionId);
  }

  #evictUnregistered() {
    for (const [id, { rootId }] of this.#lineages) if (!this.#roots.get(rootId)) this.#lineages.delete(id);
    for (const [id, root] of this.#roots) if (!root) this.#roots.delete(id);
  }

  #listRoots() {
    return [...this.#roots.values()].filter(Boolean);
  }

  hasSessionsAt(directory) {
    return this.#listRoots().some((root) => root.sessions.values().some((each) => each.directory === directory));
  }

  connect(port, token) {
    if (this.#connections.has(token)) return;
    const socket = net.connect({ host: "127.0.0.1", port, noDelay: true });
    let output = "";
    const flush = () => {
      if (!socket.destroyed) socket.write(output);
      output = "";
    };
    const send = (message) => {
      if (!output) queueMicrotask(flush);
      output += `${JSON.stringify(message)}\n`;
    };
    const connection = { socket, send, calls: new Map() };
    this.#connections.set(token, connection);
    socket.write(`${token}\n`);
    const disconnect = () => socket.destroy();
    socket.on("error", disconnect).on("end", disconnect);
    socket.on("close", () => {
      this.#connections.delete(token);
      for (const root of this.#listRoots()) if (root.connection === connection) root.setConnection(null);
    });
    const lines = createInterface({ input: socket }).on("error", disconnect);
    lines.on("line", (line) => this.#receive(connection, line).catch(disconnect));
  }

  async #receive(connection, line) {
    const command = JSON.parse(line);
    if (command.type === "admit") return connection.calls.get(command.id)?.admit();
    const value = await this.#execute(connection, command);
    if (command.replyId) connection.send({ type: "reply", id: command.replyId, value: value ?? null });
  }

  #execute(connection, { type, rootId, ...command }) {
    let root = this.#roots.get(rootId);
    const storage = this.locations.values().next().value?.storage;
    const isForeign = root?.connection && root.connection !== connection;
    switch (type) {
      case "register":
        root ??= new Root(rootId);
        root.workerTools = command.workerTools;
        this.#roots.set(rootId, root);
        root.setConnection(connection);
        return storage.set(`root/${rootId}`, { workerTools: root.workerTools });
      case "detach":
        return isForeign ? null : root?.setConnection(null);
      case "withdraw":
        if (isForeign) return null;
        this.#roots.set(rootId, null);
        if (root) root.isWithdrawn = true;
        root?.open();
        root?.setConnection(null);
        return storage.remove(`root/${rootId}`);
      case "close":
        return root?.close(command.excludedIds, command.pauseId);
      case "inspect":
        return root?.isClosed ? this.#listRunningCalls(root) : null;
      case "open":
        root?.open();
        return root?.pauseId;
      case "environment":
        if (root && command.variables) root.environment = command.variables;
        return root?.environment;
      default:
        throw new Error(`Unknown command type: ${type}`);
    }
  }

  /** Returns the running calls of each session whose current step is known to have passed the gate. */
  #listRunningCalls(root) {
    const isRunning = (call) => call.state === "admitted" && !(call.isRevoked && call.abort);
    const isTracked = (session) => session.isTracked && this.locations.has(session.directory);
    const tracked = [...root.sessions.values()].filter(isTracked);
    const listNames = ({ calls }) => [...calls.values()].filter(isRunning).map((call) => call.toolName ?? "");
    return Object.fromEntries(tracked.map((session) => [session.id, listNames(session)]));
  }

  handleEvent({ type, data, created }) {
    if (type === "shell.created") return this.#startShellTimer(data.info);
    if (type.startsWith("shell.")) return this.removeShellTimer(data.id);
    const session = this.findSession(data.sessionID);
    if (!session) return;
    const hasSucceeded = type === "session.execution.succeeded";
    if (!hasSucceeded) session.root.pauseId = null;
    // The event can arrive after the next turn has started. A title request outlives a successful turn.
    for (const call of session.calls.values()) {
      if (call.createdAt <= created && !(hasSucceeded && call.key === "title")) call.end("completed");
    }
    if (session.root.connection && session.promptedAt < created) session.isUserTurn = false;
  }

  #startShellTimer({ id, command, metadata }) {
    const session = this.findSession(metadata?.sessionID);
    const timers = [...(session?.calls.values() ?? [])].map((call) => call.timer).filter(Boolean);
    if (timers.some((timer) => timer.shellId === id)) return;
    const unstarted = timers.filter((timer) => !timer.shellId);
    const timer = unstarted.find((each) => each.command === command) ?? unstarted[0];
    if (timer) this.trackShell(session, timer, id);
  }

  trackShell(session, timer, shellId) {
    Object.assign(timer, { shellId, sessionId: session.id });
    session.root.shellTimers.set(shellId, timer);
    timer.start();
  }

  removeShellTimer(shellId) {
    for (const { shellTimers } of this.#listRoots()) {
      shellTimers.get(shellId)?.stop();
      shellTimers.delete(shellId);
    }
  }

  /** A reload sets the location up again at once. After a removal, nothing could release a waiting call. */
  unload(directory, context) {
    if (this.locations.get(directory) === context) this.locations.delete(directory);
    const expire = () => {
      if (this.locations.has(directory)) return;
      for (const root of this.#listRoots()) {
        for (const session of root.sessions.values()) {
          if (session.directory !== directory) continue;
          session.isTracked = false;
          // This also aborts open requests, which no interrupt could reach any more. OpenCode retries those.
          for (const call of session.calls.values()) call.end("completed", "the gate plugin was unloaded");
        }
      }
      if (this.locations.size === 0) for (const { socket } of this.#connections.values()) socket.destroy();
    };
    setTimeout(expire, UNLOAD_GRACE_MS).unref();
  }
}

/** Returns the number of text characters in `value`. Media is skipped, since its size does not predict tokens. */
function countCharacters(value) {
  if (typeof value === "string") return value.length;
  if (!value || typeof value !== "object" || ArrayBuffer.isView(value)) return 0;
  if (value.type === "media" || value.type === "file") return 0;
  let count = 0;
  for (const item of Object.values(value)) count += countCharacters(item);
  return count;
}

function createFailedResponse(error) {
  return new Response(new ReadableStream({ start: (controller) => controller.error(error) }));
}

/** Sends `request`, and sends it again after each cut that precedes the first forwarded byte. */
async function sendModelRequest(call, request) {
  const { url, method } = request;
  const headers = new Headers(request.headers);
  const body = request.body ? await request.arrayBuffer() : undefined;
  for (;;) {
    try {
      while (call.isRevoked || call.state !== "admitted") {
        call.release(call.abort ? "cut" : "failed");
        call.abort = null;
        await call.acquire();
      }
      const controller = new AbortController();
      call.abort = () => controller.abort();
      const response = await fetch(url, { method, headers, body, signal: controller.signal, timeout: false });
      if (!response.ok || !response.body) return passThrough(call, response);
      const reader = response.body.getReader();
      const chunks = [];
      const bufferUntil = call.isBuffered ? Date.now() + MAX_BUFFERING_MS : 0;
      do {
        const { done, value } = await reader.read();
        if (done) break;
        chunks.push(value);
      } while (Date.now() < bufferUntil);
      if (!call.isRevoked) return forwardResponse(call, response, reader, chunks);
    } catch (error) {
      if (call.isRevoked && call.state !== "ended") continue;
      call.end("failed");
      return createFailedResponse(error);
    }
  }
}

function passThrough(call, response) {
  call.abort = null;
  call.end("failed");
  return response;
}

/** Streams the rest of a response. After a cut it stalls until admitted, and then fails so that OpenCode retries. */
function forwardResponse(call, response, reader, chunks = []) {
  const abortRequest = call.abort ?? (() => reader.cancel().catch(() => {}));
  let isAborted = false;
  call.abort = () => {
    if (!isAborted) abortRequest();
    isAborted = true;
  };
  if (call.isRevoked) call.abort();
  const pump = async (controller) => {
    for (const chunk of chunks) controller.enqueue(chunk);
    try {
      for (let next = await reader.read(); !next.done; next = await reader.read()) controller.enqueue(next.value);
    } catch (error) {
      if (!isAborted) throw error;
    }
    if (!isAborted) {
      call.abort = null;
      return controller.close();
    }
    if (call.state !== "ended") {
      call.session.wasCut = true;
      call.release("cut");
      await call.acquire("tool");
    }
    throw new Error(CUT_MESSAGE);
  };
  const stream = new ReadableStream({
    start(controller) {
      const fail = (error) => controller.error(error);
      pump(controller)
        .catch(fail)
        .finally(() => call.end("completed"));
    },
    cancel: () => call.end("completed"),
  });
  return new Response(stream, { status: response.status, headers: response.headers });
}

/** The hooks of one location. */
class Location {
  #activation = null;
  #following = null;
  #subscription = new AbortController();
  #canSendRequests = false;

  constructor(gate, context) {
    Object.assign(this, { gate, context, directory: context.location.directory });
  }

  dispose() {
    this.#subscription.abort();
    this.gate.unload(this.directory, this.context);
  }

  /** Completes the setup at the first gated call, so that the request hook follows those of other plugins. */
  #activate(session) {
    session.directory = this.directory;
    this.#activation ??= (async () => {
      this.subscribe();
      const plugins = (await this.context.plugin.list()).data;
      this.#canSendRequests = plugins.find((plugin) => plugin.source.type !== "builtin")?.id === PLUGIN_ID;
      await this.context.session.hook("http.request", (event) => this.#onHttpRequest(event));
    })();
    return this.#activation;
  }

  subscribe() {
    this.#following ??= this.#followEvents().catch(() => {});
  }

  async #followEvents() {
    const options = { types: EVENT_TYPES, signal: this.#subscription.signal };
    for await (const event of this.context.event.subscribe(options)) this.gate.handleEvent(event);
  }

  async onPrompt({ sessionID, prompt, metadata }) {
    const { session, parentId } = await this.gate.resolve(this.context, sessionID);
    if (!session || metadata?.missiond) return;
    const parent = session.root.sessions.get(parentId);
    const isLaunch = (call) => call.prompt !== undefined && prompt.text.endsWith(call.prompt);
    const launch = [...(parent?.calls.values() ?? [])].find((call) => call.state === "admitted" && isLaunch(call));
    if (launch) {
      launch.childId = sessionID;
      launch.release("completed", sessionID);
    } else if (!session.isUserTurn && session.calls.size && (session.root.isClosed || !session.root.connection)) {
      // A suspended turn would never read the user's message.
      session.root.pauseId = null;
      await this.context.session.interrupt({ sessionID });
    }
    session.isUserTurn = launch ? parent.isUserTurn : true;
    session.promptedAt = Date.now();
  }

  async onContext({ sessionID, tools, system, messages }) {
    const registered = this.gate.toolsByDirectory.get(this.directory);
    const { session, parentId } = await this.gate.resolve(this.context, sessionID);
    if (registered && (parentId || !session)) {
      const allowed = parentId ? (session?.root.workerTools ?? []) : registered.publicTools;
      for (const name of registered.tools) if (!allowed.includes(name)) delete tools[name];
    }
    if (session) session.size = countCharacters([system, messages, tools]);
  }

  async onModelRequest({ sessionID, model, kind }) {
    const { session } = await this.gate.resolve(this.context, sessionID);
    if (!session) return;
    await this.#activate(session);
    const call = this.#createModelCall(session, model, kind);
    if (kind === "primary") {
      session.isTracked = true;
      call.isBuffered = session.retryAttempt >= FIRST_BUFFERED_ATTEMPT;
      Object.assign(session, { retryAttempt: 0, wasCut: false });
    }
    await call.acquire();
  }

  #createModelCall(session, model, kind) {
    session.calls.get(kind)?.end("completed");
    const size = kind === "title" ? 0 : (session.size ?? 0);
    return new Call(session, kind, { kind: "model", model: `${model.providerID}/${model.id}`, size });
  }

  /** A request that OpenCode sends cannot be aborted before its response headers, so the plugin sends it instead. */
  async #onHttpRequest(event) {
    const session = this.gate.findSession(event.sessionID);
    if (!session) return;
    const call = session.calls.get(event.kind) ?? this.#createModelCall(session, event.model, event.kind);
    call.usesHttp = true;
    if (this.#canSendRequests && !PROVIDERS_WITH_RESPONSE_HOOKS.test(event.model.providerID)) {
      const placeholder = new Request("data:,");
      DEFERRED_REQUESTS.set(placeholder, { call, request: event.request });
      event.request = placeholder;
      return;
    }
    while (call.isRevoked || call.state !== "admitted") {
      call.release("failed");
      await call.acquire();
    }
  }

  async onHttpResponse(event) {
    const deferred = DEFERRED_REQUESTS.get(event.request);
    if (deferred) {
      event.request = deferred.request;
      event.response = await sendModelRequest(deferred.call, deferred.request.clone());
      return;
    }
    const call = this.gate.findSession(event.sessionID)?.calls.get(event.kind);
    const { response } = event;
    if (!call) return;
    if (response.ok && response.body) event.response = forwardResponse(call, response, response.body.getReader());
    else passThrough(call, response);
  }

  onRetry(event) {
    const session = this.gate.findSession(event.sessionID);
    if (!session) return;
    // OpenCode's own header timeout can expire while a cut request waits.
    const wasCut = session.wasCut || session.calls.get("primary")?.state === "waiting";
    session.calls.get("primary")?.end("failed");
    session.retryAttempt = event.attempt;
    if (wasCut) event.decision = { retry: true, delay: 0 };
  }

  async onToolStart(event) {
    const { session } = await this.gate.resolve(this.context, event.sessionID);
    if (!session) return;
    await this.#activate(session);
    const request = session.calls.get("primary");
    if (request && !request.usesHttp) {
      // The end of a WebSocket or subprocess response is not observable, so this step cannot be suspended.
      request.end("completed");
      session.isTracked = false;
    }
    const { tool, input } = event;
    const isLaunch = tool === "subagent" && !input?.sessionID;
    const kind = isLaunch ? "launch" : tool === "shell" ? "shell" : "tool";
    const call = new Call(session, `${event.id}/${tool}`, { kind });
    call.toolName = tool;
    if (tool === "subagent") call.prompt = input?.prompt;
    await call.acquire();
    if (tool !== "shell" || !session.root.connection) return;
    const timer = new ShellTimer(session.root, this.directory, input ?? {});
    if (!(timer.timeoutMs > 0)) return;
    call.timer = timer;
    event.input = { ...input, timeout: 0 };
  }

  onToolEnd(event) {
    const session = this.gate.findSession(event.sessionID);
    const call = session?.calls.get(`${event.id}/${event.tool}`);
    const childId = event.result?.metadata?.sessionID;
    // Concurrent launches with equal prompts are interchangeable. End the one that was matched with this child.
    const matched = childId && [...(session?.calls.values() ?? [])].find((each) => each.childId === childId);
    if (call && matched) {
      [call.key, matched.key] = [matched.key, call.key];
      session.calls.set(call.key, call).set(matched.key, matched);
    }
    (matched || call)?.end("completed");
    // missiond rejects a mission tool call that a Pause overtakes, so the model must be told of the Play.
    const isMissionTool = this.gate.toolsByDirectory.get(this.directory)?.tools.includes(event.tool);
    if (isMissionTool && event.status === "error" && session?.root.isClosed) session.root.pauseId = null;
    const timer = call?.timer;
    if (!timer) return;
    const shellId = event.result?.metadata?.shellID;
    if (!timer.isBackground) this.gate.removeShellTimer(timer.shellId);
    else if (shellId && !timer.shellId) this.gate.trackShell(session, timer, shellId);
    if (timer.hasExpired && event.status === "completed") {
      const text = `The command was terminated after its timeout of ${timer.timeoutMs} ms. Pass a larger timeout if it needs more time.`;
      event.result = { ...event.result, content: [...event.result.content, { type: "text", text }] };
    }
  }
}

// OpenCode sets the plugin up once for each location, and again at each reload, so the state is global. The key
// contains the source of the classes, so that an updated plugin never uses objects of the previous version.
const GATE_KEY = Symbol.for(["missiond.gate", Call, ShellTimer, Root, Gate, Location].join());
const OBJECT_SCHEMA = { type: "object" };
const RPC_DEFINITION = {
  id: PLUGIN_ID,
  methods: { connect: { input: OBJECT_SCHEMA, output: OBJECT_SCHEMA } },
  events: {},
};

export default {
  id: PLUGIN_ID,
  async setup(context) {
    globalThis[GATE_KEY] ??= new Gate();
    const gate = globalThis[GATE_KEY];
    const location = new Location(gate, context);
    await context.session.hook("prompt", (event) => location.onPrompt(event));
    await context.session.hook("context", (event) => location.onContext(event));
    await context.session.hook("compaction", (event) => location.onContext(event));
    await context.session.hook("model.request", (event) => location.onModelRequest(event));
    await context.session.hook("http.response", (event) => location.onHttpResponse(event));
    await context.session.hook("retry", (event) => location.onRetry(event));
    await context.tool.hook("execute.before", (event) => location.onToolStart(event));
    await context.tool.hook("execute.after", (event) => location.onToolEnd(event));
    gate.locations.set(location.directory, context);
    if (gate.hasSessionsAt(location.directory)) location.subscribe();
    await context.rpc.register(RPC_DEFINITION, {
      async connect({ version, port, token, tools, publicTools }) {
        if (version === PROTOCOL_VERSION) {
          gate.toolsByDirectory.set(location.directory, { tools, publicTools });
          gate.connect(port, token);
        }
        return { version: PROTOCOL_VERSION };
      },
    });
    return () => location.dispose();
  },
};
