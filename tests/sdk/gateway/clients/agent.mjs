// An agent on the TypeScript client of the old or the new revision. It answers each line of its input,
// {"method": "callTool", "params": {...}}, with one line of JSON.
// Usage: node agent.mjs old|new USER URL, or node agent.mjs old|new USER COMMAND ARGUMENT...
import { createInterface } from "node:readline";

const [revision, user, target, ...args] = process.argv.slice(2);
const isOld = revision === "old";
const load = (old, current = "") =>
  import(isOld ? `@modelcontextprotocol/sdk/${old}.js` : `@modelcontextprotocol/client${current}`);
const { Client } = await load("client/index");
const { StreamableHTTPClientTransport } = await load("client/streamableHttp");
const { StdioClientTransport } = await load("client/stdio", "/stdio");

const client = new Client(
  { name: `${revision}-agent`, version: "1" },
  { capabilities: { elicitation: { form: {} }, roots: {} }, versionNegotiation: { mode: { pin: "2026-07-28" } } },
);
const schemas = isOld && (await load("types"));
client.setRequestHandler(isOld ? schemas.ElicitRequestSchema : "elicitation/create", () => ({
  action: "accept",
  content: { name: user },
}));
client.setRequestHandler(isOld ? schemas.ListRootsRequestSchema : "roots/list", () => ({
  roots: [{ uri: "file:///projects/shop" }],
}));
const headers = { "X-User-Id": encodeURIComponent(user) };
await client.connect(
  target.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers } })
    : new StdioClientTransport({ command: target, args, env: process.env }),
);
for await (const line of createInterface({ input: process.stdin })) {
  const { method, params } = JSON.parse(line);
  console.log(JSON.stringify(await client[method](params).catch((error) => ({ error: error.message }))));
}
await client.close();
