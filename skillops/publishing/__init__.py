"""The workflows that fill the registry: push, register, adopt and baseline."""
