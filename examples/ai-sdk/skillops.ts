// Makes an AI SDK agent obey SkillOps's rollouts, and records its tool calls. Copy this file into your project.
import { AsyncLocalStorage } from "node:async_hooks";
import { randomBytes } from "node:crypto";

import { trace, type SpanContext } from "@opentelemetry/api";
import { asSchema, jsonSchema, NoSuchToolError, wrapLanguageModel } from "ai";
import type { JSONSchema7, LanguageModel, Tool, ToolCallRepairFunction, ToolSet } from "ai";

type Released = { name: string; version: string | null; description: string | null; parameters: JSONSchema7 | null };
type Withheld = { name: string; why: string; message: string };
type Answer = { tools: Released[]; withheld: Withheld[] };
type Stamp = { version?: string | null; missing_version?: string | null };
type Options = { url: string; token: string; environment?: string; timeoutMs?: number };

const MAX_USERS = 10_000; // whose last answers are kept
const MAX_WAITING_EVENTS = 10_000;
const EVENTS_PER_REQUEST = 100;

const currentStamp = new AsyncLocalStorage<Stamp>();

/** Inside a tool's `execute`: the version that the model was shown, if the tool has one. */
export function shownVersion(): string | undefined {
  return currentStamp.getStore()?.version ?? undefined;
}

export class SkillOps {
  #options: Options;
  #answers = new Map<string, { etag: string; answer: Answer }>(); // by user, least recently used first
  #lastWithheld: Withheld[] = [];
  #events: string[] = [];
  #sending = Promise.resolve();

  constructor(options: Options) {
    this.#options = options;
  }

  /** Spread this into the options of one `generateText` or `streamText`. `ownTools` is not changed. */
  forUser<TOOLS extends ToolSet>(userId: string, ownTools: TOOLS) {
    const tools: ToolSet = {};
    const stamps = new Map<string, Stamp>();
    const traceId = randomBytes(16).toString("hex");
    let modelSpan: SpanContext | undefined; // no span is active while a call is being rejected

    const begin = (call_id: string, params: unknown) => {
      const [start_time, parent] = [Date.now(), trace.getActiveSpan()?.spanContext() ?? modelSpan];
      // With `adapter` and `call_id`, this event and the AI SDK's OpenTelemetry span count as one call.
      const ids = { trace_id: parent?.traceId ?? traceId, parent_span_id: parent?.spanId, adapter: "ai_sdk", call_id };
      return (fields: object) =>
        this.#record({ ...ids, start_time, duration_ms: Date.now() - start_time, user_id: userId, params, ...fields });
    };

    const refuseIfWithheld = (answer: Answer, name: string, end: (fields: object) => void) => {
      const message = answer.withheld.find((tool) => tool.name === name)?.message;
      if (!message) return;
      // Nothing ran, so it is not recorded as a call. The AI SDK gives the error's message to the model.
      end({ kind: "other", name: `not released: ${name}`, status: "failed", error_code: "NOT_RELEASED" });
      throw new Error(message);
    };

    for (const [name, own] of Object.entries(ownTools)) {
      const execute: Tool["execute"] = async (input, options) => {
        const answer = await this.#toolsFor(userId); // again, since it may have been switched off meanwhile
        const end = begin(options.toolCallId, input);
        refuseIfWithheld(answer, name, end);
        // A call that has waited for approval runs before the first step.
        const stamp = stamps.get(name) ?? (await show(own, name, answer)).stamp;
        try {
          const result = await currentStamp.run(stamp, () => lastOutput(own.execute!(input, options)));
          end({ skill: name, ...stamp, result });
          return result;
        } catch (error) {
          const { name: type, message } = error instanceof Error ? error : new Error(String(error));
          end({ skill: name, ...stamp, status: "failed", error: { type, message } });
          throw error;
        }
      };
      tools[name] = own.execute ? ({ ...own, execute } as Tool) : { ...own };
    }

    const prepareStep = async ({ model }: { model: LanguageModel }) => {
      const answer = await this.#toolsFor(userId);
      for (const [name, own] of Object.entries(ownTools)) {
        const { stamp, ...definition } = await show(own, name, answer);
        Object.assign(tools[name], definition);
        stamps.set(name, stamp);
      }
      const isShown = (name: string) => !answer.withheld.some((tool) => tool.name === name);
      const transformParams = async <P>({ params }: { params: P }) => {
        modelSpan = trace.getActiveSpan()?.spanContext();
        return params;
      };
      return {
        activeTools: Object.keys(tools).filter(isShown) as (keyof TOOLS & string)[],
        model: typeof model === "string" ? model : wrapLanguageModel({ model, middleware: { transformParams } }),
      };
    };

    // The AI SDK calls this in place of `execute` for a hidden tool, and for params that are not valid.
    const repairToolCall: ToolCallRepairFunction<TOOLS> = async ({ toolCall: { toolName, toolCallId, input }, error }) => {
      const end = begin(toolCallId, input);
      if (NoSuchToolError.isInstance(error)) refuseIfWithheld(await this.#toolsFor(userId), toolName, end);
      end({ skill: toolName, ...stamps.get(toolName), status: "failed", error_class: "param", error: error.message });
      return null;
    };

    return { tools: tools as TOOLS, prepareStep, repairToolCall };
  }

  /** Send the recorded calls. Those that the server does not take wait in memory for the next try. */
  flush(): Promise<void> {
    const send = async () => {
      while (this.#events.length) {
        const batch = this.#events.slice(0, EVENTS_PER_REQUEST);
        const response = await this.#request("events", { method: "POST", body: batch.join("\n") });
        const text = await response.text();
        if (!response.ok) console.warn(`SkillOps answered ${response.status} to events: ${text}`);
        if (!response.ok && response.status !== 400 && response.status !== 413) return;
        this.#events.splice(0, batch.length);
      }
    };
    return (this.#sending = this.#sending.then(send).catch((error) => console.warn(`SkillOps is away: ${error}`)));
  }

  #record(fields: object) {
    if (this.#events.length >= MAX_WAITING_EVENTS) return;
    const event = { span_id: randomBytes(8).toString("hex"), environment: this.#options.environment, ...fields };
    try {
      this.#events.push(JSON.stringify(event));
    } catch {
      this.#events.push(JSON.stringify({ ...event, params: null, result: null })); // a cycle, or a BigInt
    }
    void this.flush();
  }

  async #toolsFor(userId: string): Promise<Answer> {
    let last = this.#answers.get(userId);
    try {
      const query = new URLSearchParams({ user_id: userId, environment: this.#options.environment ?? "" });
      const response = await this.#request(`tools?${query}`, { headers: last && { "If-None-Match": last.etag } });
      if (!(last && response.status === 304)) {
        const answer = (await response.json()) as Answer;
        if (!(response.ok && answer.tools && answer.withheld)) throw new Error(JSON.stringify(answer));
        last = { etag: response.headers.get("ETag") ?? "", answer };
      }
    } catch (error) {
      console.warn(`SkillOps is away, so its last answers apply: ${error}`);
      if (!last) return { tools: [], withheld: this.#lastWithheld };
      // An off switch holds for everyone, even if only another user's answer has shown it.
      const switchedOff = this.#lastWithheld.filter((tool) => tool.why === "switched_off");
      return { tools: last.answer.tools, withheld: [...last.answer.withheld, ...switchedOff] };
    }
    this.#lastWithheld = last.answer.withheld;
    this.#answers.delete(userId);
    this.#answers.set(userId, last);
    if (this.#answers.size > MAX_USERS) this.#answers.delete(this.#answers.keys().next().value!);
    return last.answer;
  }

  #request(path: string, init: RequestInit) {
    const { url, token, timeoutMs = 1000 } = this.#options;
    const headers = { ...init.headers, Authorization: `Bearer ${token}` };
    return fetch(`${url.replace(/\/+$/, "")}/api/v1/${path}`, { ...init, headers, signal: AbortSignal.timeout(timeoutMs) });
  }
}

/** The definition to show of a tool, and the version to record for it. */
async function show(own: Tool, name: string, answer: Answer) {
  const unchanged = { description: own.description, inputSchema: own.inputSchema, strict: own.strict };
  const released = answer.tools.find((tool) => tool.name === name);
  if (!released || own.type === "provider") return { ...unchanged, stamp: {} as Stamp };
  const shown = { ...unchanged, description: released.description ?? own.description, stamp: { version: released.version } };
  if (!released.parameters) return shown;
  const schema = asSchema(own.inputSchema);
  if (!fits({ properties: {}, ...released.parameters }, { properties: {}, ...(await schema.jsonSchema) })) {
    return { ...unchanged, stamp: { missing_version: released.version } };
  }
  // The tool's own schema still validates the input. The released one may not meet strict mode's rules.
  const inputSchema = jsonSchema({ properties: {}, ...released.parameters }, { validate: schema.validate });
  return { ...shown, inputSchema, strict: false };
}

/** Whether the tool's code takes every parameter of a released schema, at any depth, and needs no other. */
function fits(released: any, own: any): boolean {
  if (!released || !own) return true;
  const types = [own.type ?? []].flat();
  const isTaken = (type: string) => type === "null" || types.includes(type) || (type === "integer" && types.includes("number"));
  if (types.length && ![released.type ?? []].flat().every(isTaken)) return false;
  if (own.enum && released.enum?.some((value: unknown) => value !== null && !own.enum.includes(value))) return false;
  if (!own.properties || !released.properties) return fits(released.items, own.items);
  const isKnown = ([name, field]: [string, unknown]) => Object.hasOwn(own.properties, name) && fits(field, own.properties[name]);
  const isRequired = (name: string) => released.required?.includes(name);
  return Object.entries(released.properties).every(isKnown) && (own.required ?? []).every(isRequired);
}

/** A tool that streams preliminary results ends with its real one. */
async function lastOutput(output: any): Promise<unknown> {
  if (!output?.[Symbol.asyncIterator]) return output;
  let last;
  for await (last of output);
  return last;
}
