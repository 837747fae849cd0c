"""Cutting text into words, and the terms and phrases that are built on them."""

import pytest

from skillops.quality.text import phrases, terms, tokeniser


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Track order_7, please!", ["track", "order", "7", "please"]),
        ("查SO12订单", ["查", "so12", "订", "单"]),
        ("注文です", ["注", "文", "で", "す"]),
        ("…", []),
    ],
)
def test_split_and_locate_give_the_same_words(text, words):
    assert tokeniser.split(text) == words
    assert [text[start:end].lower() for _word, start, end in tokeniser.locate(text)] == words


def test_requests_that_differ_in_a_number_are_equal_once_normalised():
    assert (
        tokeniser.split_normalised("order 12") == tokeniser.split_normalised("Order 9876") == ["order", "0"]
    )


def test_terms_are_stems_and_pairs_of_chinese_characters_without_stop_words():
    assert terms.extract("Refunds the refunded 2 查询订单的钱") == {"refund", "查询", "询订", "订单"}


def test_an_id_is_found_as_a_whole_word_only():
    finder = phrases.PhraseFinder([phrases.parse("u1")])
    assert finder.replace("U1, u1-b, u1_b, u1@x.io 和u1。", "*") == "*, u1-b, u1_b, u1@x.io 和*。"
