"""Recognises the words that come with a list of user ids but are not ids: headers, titles and totals."""

import re
import unicodedata

from django.utils.translation import gettext as _

from skillops.rollouts.whitelists.cells import Cell, Row

MAX_NOTES = 10
LIKE_AN_ID = re.compile(r"[\d@]")  # text with a digit or an @ is never a header

# Headers that name the id column, strongest first: next to `user_id`, a column `id` only numbers the rows.
ID_HEADERS = (
    re.compile(r"(end)?userids?|uids?|targetingkey|用户(id|编号|标识)(列表)?"),
    re.compile(
        r"(customer|member|account|open|employee)ids?|(客户|会员|账号|员工)(id|编号)|工号|whitelist|白名单"
    ),
    re.compile(r"ids?|users?|用户|账号"),
)
# Any other header is made of words for people and for what identifies them: "Customer e-mail", "手机号码".
_PEOPLE = (
    "(?:user|customer|client|member|account|employee|contact|subscriber|participant|recipient|tester)s?"
    "|用户|客户|顾客|会员|员工|成员|人员|学生|买家|联系人"
)
_IDENTIFIERS = (
    "(?:id|uuid|guid|upn|identifier|e?mail|name|login|handle|phone|telephone|mobile|number|list)s?"
    "|rowlabels|行标签|address(?:es)?|邮箱|邮件|手机|电话|姓名|名字|名称|昵称|[账帐][号户]|编号|编码|标识|号码|工号|学号|卡号|微信|名单|列表"
)
_QUALIFIERS = (  # words that only modify another: "work email", "登录名"
    "end|work|primary|full|first|last|display|nick|principal|staff|union|open|device|cell|no|code|white|allow"
    "|企业|工作|电子|联系|登录|注册|地址|方式|白|名|号"
)
# Words that occur in both headers and test accounts' ids: "Test users" is a header, but `test_user` is an id.
_TEST_WORDS = "tester|test|beta|pilot|vip|internal|external|内测|测试|灰度|内部|外部"
_HEADER_WORD = re.compile(f"{_PEOPLE}|{_IDENTIFIERS}")
_HEADER = re.compile(f"(?:{_PEOPLE}|{_IDENTIFIERS}|{_QUALIFIERS}|{_TEST_WORDS}){{1,4}}")

_AMOUNT = r"\d[\d,.]*\s*(?:users?|rows?|ids?|records?|[人个条位名行项](?:用户|记录|数据)?)?"
_TOTAL = re.compile(
    rf"(?:(?:grand |sub-?)?totals?(?: (?:users|count|rows))?|count|sum"
    r"|[合总小共]\s*计|总人?数|汇总|总共|人数)"
    rf"(?:\s*:|(?:\s*:\s*|\s+|(?<![a-z]))(?:{_AMOUNT}|\({_AMOUNT}\)))?"
    rf"|共\s*{_AMOUNT}|\(?\d+ (?:users?|rows?)(?: (?:in set.*|selected|affected|in total))?[).]?"
    r"|=(?:sum|counta?|subtotal)\(.*:.*\)"
)
_AMOUNT_CELL = re.compile(rf"\W*+(?:{_AMOUNT}\s*元?\W*)?")


def _normalise_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:200]).casefold()


def normalise_header(text: str) -> str:
    """A header without its case and punctuation."""
    return re.sub(r"[\s_.:*#-]", "", _normalise_case(text))


def is_header(text: str) -> bool:
    if LIKE_AN_ID.search(text):
        return False
    name = normalise_header(re.sub(r"\(.*\)$", "", _normalise_case(text)))  # drops "(required)" and the like
    if any(header.fullmatch(name) for header in ID_HEADERS):
        return True
    if not (_HEADER.fullmatch(name) and _HEADER_WORD.search(name)):
        return False
    return " " in text or name.endswith(("s", "list", "名单", "列表")) or not re.search(_TEST_WORDS, name)


def is_total(text: str) -> bool:
    """Whether the text is the label of a total, such as "Total", "Total: 3", "共 3 人" or "(3 rows)"."""
    return len(text) < 60 and bool(_TOTAL.fullmatch(_normalise_case(text).strip("* ")))


def is_total_row(row: Row) -> bool:
    """Whether the row starts with the label of a total, and holds nothing else but amounts."""
    label, *rest = [cell.text for cell in row if cell.text] or [""]
    return is_total(label) and all(_AMOUNT_CELL.fullmatch(text[:200]) or is_total(text) for text in rest)


def is_title_or_total(row: Row) -> bool:
    """A title introduces a list, like "Hi, please add these users:" or a Markdown heading."""
    *leading, last = [cell.text for cell in row if cell.text] or [""]
    is_title = last.endswith((":", "：")) or re.match(r"#{1,6} \S", last)
    return (bool(is_title) and not any(map(LIKE_AN_ID.search, leading))) or is_total_row(row)


class SkipNotes:
    """Adds a note for each value that is skipped. After MAX_NOTES, one last note counts the rest."""

    def __init__(self, notes: list[str]) -> None:
        self.notes, self.count, self.summary_index = notes, 0, 0

    def add(self, *cells: Cell) -> None:
        self.count += 1
        if self.count <= MAX_NOTES:
            excerpt = " ".join(cell.text for cell in cells if cell.text)[:60]
            text = _("Line %(line)d: left out “%(value)s”, which is a header, a title or a total.")
            self.notes.append(text % {"line": cells[0].line, "value": excerpt})
            return
        if self.count == MAX_NOTES + 1:
            self.summary_index = len(self.notes)
            self.notes.append("")
        text = _("More like those, left out: %(count)d")
        self.notes[self.summary_index] = text % {"count": self.count - MAX_NOTES}
