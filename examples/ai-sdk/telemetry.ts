// Optional: `node --import ./telemetry.ts agent.ts` also exports model calls and their cost, over OpenTelemetry.
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { registerTelemetry } from "ai";

const { SKILLOPS_URL = "http://127.0.0.1:8000", SKILLOPS_TOKEN } = process.env;
const headers = { Authorization: `Bearer ${SKILLOPS_TOKEN}` };
const exporter = new OTLPTraceExporter({ url: `${SKILLOPS_URL}/v1/traces`, headers });
const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(exporter)] });
provider.register();
registerTelemetry(new OpenTelemetry());
process.once("beforeExit", () => provider.shutdown());
