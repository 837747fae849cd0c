// The tools of shop.py, for Node. Each one logs its own executions.
import { appendFileSync, readFileSync } from "node:fs";

export const conversation = JSON.parse(readFileSync("conversation.json", "utf8"));

function log(skill, params, error = null) {
  appendFileSync("executions.jsonl", JSON.stringify({ skill, params, error }) + "\n");
}

export async function weatherQuery(params) {
  log("weather_query", params);
  return { ...params, forecast: "小雨" };
}

export async function trackParcel(params) {
  log("track_parcel", params);
  return { ...params, location: "杭州转运中心" };
}

export async function payOrder(params) {
  const error = new Error("payment gateway timed out");
  log("pay_order", params, error.message);
  throw error;
}
