"""Help with skill descriptions: warnings, drafts and proposed changes."""
