"""Alert rules on metrics, and sending messages to chats, e-mail and webhooks."""
