// The AI SDK on OpenAI's Responses API. The sub-agent is a tool.
import { sdk, traced } from "./telemetry.mjs";

import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

import { conversation, payOrder, trackParcel, weatherQuery } from "./shop.mjs";

const settings = (agent) => ({
  model: openai("gpt-4o-mini"),
  stopWhen: stepCountIs(5),
  ...traced(agent, conversation.user_id, conversation.session_id),
});
const define = (description, shape, execute) => tool({ description, inputSchema: z.object(shape), execute });

async function askLogistics({ request }) {
  const { text } = await generateText({
    ...settings("logistics_agent"),
    instructions: "你负责查询包裹的位置。",
    prompt: request,
    tools: { track_parcel: define("查询一个订单的包裹位置。", { order_no: z.string() }, trackParcel) },
  });
  return text;
}

const tools = {
  weather_query: define("查询一个城市未来几天的天气。", { city: z.string(), days: z.int() }, weatherQuery),
  pay_order: define("支付一个订单，金额以元计。", { order_no: z.string(), amount: z.int() }, payOrder),
  logistics_agent: define("回答物流问题", { request: z.string() }, askLogistics),
};

const messages = [];
for (const request of conversation.requests) {
  messages.push({ role: "user", content: request });
  const result = streamText({
    ...settings("support_agent"),
    instructions: "你是网店的客服，请用工具回答用户。",
    messages,
    tools,
  });
  await result.consumeStream();
  messages.push(...(await result.responseMessages));
}
await sdk.shutdown();
