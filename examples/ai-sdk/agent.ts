// A shop's agent. Each line of standard input is a user id, a space and that user's request.
import { createInterface } from "node:readline";

import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

import { shownVersion, SkillOps } from "./skillops.ts";

const { SKILLOPS_URL = "http://127.0.0.1:8000", SKILLOPS_TOKEN = "", SKILLOPS_TIMEOUT_MS = "1000" } = process.env;
const skillops = new SkillOps({ url: SKILLOPS_URL, token: SKILLOPS_TOKEN, timeoutMs: Number(SKILLOPS_TIMEOUT_MS) });

const tools = {
  refund: tool({
    description: "Refund an order.",
    inputSchema: z.object({ order: z.string(), note: z.string().optional() }),
    execute: async ({ order }) => {
      if (!order.startsWith("A")) throw new Error(`There is no order ${order}.`);
      return `${order} was refunded to the ${shownVersion() === "2.0" ? "wallet" : "card"}.`;
    },
  }),
  track: tool({
    description: "Say where an order's parcel is.",
    inputSchema: z.object({ order: z.string() }),
    execute: async ({ order }) => `${order} is in Hangzhou.`,
  }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [userId, ...words] = line.split(" ");
  const result = streamText({
    model: openai("gpt-4o-mini"),
    prompt: words.join(" "),
    stopWhen: stepCountIs(5),
    ...skillops.forUser(userId, tools),
  });
  const reply = await result.text;
  await skillops.flush();
  console.log(reply);
}
