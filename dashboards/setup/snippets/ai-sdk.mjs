// Save as telemetry.mjs, and import it before the first call. Await sdk.shutdown() before the process exits.
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { NodeSDK } from "@opentelemetry/sdk-node";
import { registerTelemetry } from "ai";

export const sdk = new NodeSDK({
  resource: resourceFromAttributes({ "service.name": "support-agent", "skillops.version": "1.2.0" }),
  traceExporter: new OTLPTraceExporter(),
});
sdk.start();
registerTelemetry(new OpenTelemetry({ runtimeContext: true }));

// Spread this into the options of streamText or generateText. Inputs and outputs are recorded by default.
export function traced(agent, userId, sessionId) {
  return {
    runtimeContext: { userId, sessionId },
    telemetry: { functionId: agent, includeRuntimeContext: { userId: true, sessionId: true } },
  };
}
