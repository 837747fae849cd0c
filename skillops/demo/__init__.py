"""The demo: three weeks of a shop's support agent, generated and sent through the real intake."""
