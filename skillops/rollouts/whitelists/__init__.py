"""Parses the lists of user ids that people paste or upload for whitelists and groups. Start at `id_lists`."""
