"""Text handling for requests and descriptions, in English and Chinese, with no model to download."""
