"""The workflows that fill the registry or read it out: push, register, adopt, baseline and export."""
