"""Finds secrets and personal data in text and JSON, and replaces each with a mask such as `[phone#3b3c…]`.

A `Masker` does the replacing and a `Detector` the finding. The detector first asks `prefilter` which rules
could match, and runs only those:

- `value_formats` recognises a value by its format, such as a card number.
- `keys` gives a key's "meaning", what it holds. `json_documents`, `inline_keys` and `command_lines` find
  those keys in JSON, in running text and in commands, and `source_code` rules out variables and placeholders.
- `custom_rules` holds a project's own keys and patterns.

`repeated_values` then finds a masked value where its trace repeats it without a key, using `fingerprints`.
"""
