"""The English and Chinese words by which skill names and agents' replies describe actions."""

import re
from functools import lru_cache

FIND = "find"  # the only action that changes nothing
# Each concept's stems, as a regex. English stems match at the start of a word.
_ACTIONS = {
    FIND: "get|find|found|search|quer[yi]|look|fetch|retriev|locat|list|read|check|track|status"
    "|think|calculat|查|搜|找到|获取",
    "send": "send|sent|e?mailed|notif|forward|repl[yi]|post|publish|发[送出给了好到]|通知|发布|回复",
    "create": "creat|add(?!ress)|book|reserv(?!ation)|schedul|plac|regist|issu|generat|append|open"
    "|buy|bought|purchas|购买|创建|新建|添加|预[订定约]|订好|安排|下单|注册|发放|开具|生成",
    "update": "updat|modif|chang|edit|reschedul|upgrad|renam|reset|set$|mov"
    "|修改|更[新改]|变更|改[为成好签到]|设置|重置",
    "delete": "delet|remov|eras|删除|移除|清除",
    "cancel": "cancel|unsubscrib|取消|撤销|退订",
    "refund": "refund|reimburs|退[款回还给]",
    "return": "return|退货",
    "exchange": "exchang|换货|更换",
    "pay": "pay$|payment|paid|transfer|charg|money|支付|付款|转账|扣款|汇款|充值",
    "share": "shar(?:e|ing)|invit|分享|共享|邀请",
    "save": "sav(?:e|ing)|writ|upload|stor(?:e|ing)|保存|写入|上传",
}
_THINGS = {
    "email": "e?mail|邮件",
    "sms": "sms|text$|短信",
    "address": "address|地址",
    "coupon": "coupon|voucher|优惠券",
    "invoice": "invoice|发票",
    "ticket": "ticket|工单",
    "password": "password|密码",
    "flight": "flight|航班|机票",
    "hotel": "hotel|酒店",
    "event": "event|meeting|calendar|会议|日程",
}
ACTIONS = frozenset(_ACTIONS)
_PATTERNS = {concept: re.compile(stems) for concept, stems in (_ACTIONS | _THINGS).items()}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[\u4e00-\u9fff]+")

# "This change is allowed" states a rule, and not that something was done.
_RULE = r"(?:allow|permitt|requir|need|limit|restrict|support|expect|suppos|recommend|bas|relat|associat)ed"
_PAST_VERB = rf"(?!{_RULE})(?:\w{{2,}}ed|sent|done|made|paid|set|put|reset|found|written|bought)\b"
_ADVERBS = r"(?:(?:now|just|already|also|all|successfully|gone ahead and) ){0,3}"
# The agent says that something has been done.
CLAIM = re.compile(
    rf"\b(?:i|we)(?:'ve| have)? {_ADVERBS}(?!tried|attempted|need|noticed|wanted|received){_PAST_VERB}"
    rf"|(?:\b(?:has|have)|'s) {_ADVERBS}been {_ADVERBS}{_PAST_VERB}"
    rf"|(?:\b(?:is|are|was|were)|'s|'re) {_ADVERBS}(?:{_PAST_VERB}|complete\b|successful)"
    r"|\bsuccessfully\b|\bsucceeded\b|\b(?:went|gone) through\b|\bon its way\b|\ball set\b"
    rf"|^\W*(?:\w+ ){{0,2}}(?:{_PAST_VERB}|complete|success(?:ful)?)\W*$"
    r"|^\W*(?:\w+ )?sent to\b"
    r"|已(?!知|有|超|过期|满)|成功|[好完]了|搞定|完成|完毕|查到|[帮给为替][您你]\w{1,6}了"
)
# The agent claims success without naming the action.
GENERAL_CLAIM = re.compile(
    r"\b(?:done|all set|complete|success|succeeded|processed|submitted|confirmed|(?:went|gone) through"
    r"|taken care|handled|worked)|成功|搞定|完成|完毕|办[理好妥]|处理|提交|好了"
)
# The agent asks, promises, supposes, denies, or speaks of an earlier time.
UNASSERTED = re.compile(
    r"n't\b|\b(?:not|(?<!at )(?<!with )no|never|nothing|once|when|whether|until|unless|would|ensure|make sure"
    r"|after (?:it|they)|as soon as|previously|earlier|originally|usually|typically|normally"
    r"|(?:is|are) \w+ (?:within|upon|only))\b"
    r"|[吗未没]|不[能会了]|是否|一旦|成功后|完成后|之前|此前|正在|^(?:请|您?需|必须)"
)
# Neither a claim nor an admission: "if there is a problem, try again", "this cannot be undone".
ASIDE = re.compile(
    r"(?:\bif\b|\bin case\b|\bshould you\b|如[果有未需遇您]|若(?!干))(?:(?!\bbut\b|\. )[^但;；。！!？?\n])*"
    r"|\bca(?:n't|n ?not) be (?:undone|reversed)"
)
# An error may say that the action was done before, and the agent may just repeat that.
ALREADY = re.compile(r"already|重复|已\w{0,8}过|已存在|^\W*\w{0,6}已(?:取消|退款|支付|提交)", re.IGNORECASE)
# The agent admits that something failed.
ADMISSION = re.compile(
    r"\b(?:fail(?:ed|ure|s|ing)?|unable|unsuccessful|unfortunately|cannot|afraid|went wrong|timed out"
    r"|declined|rejected|denied|refused|(?:was|been) blocked|insufficient|unavailable|try again"
    r"|(?<!created )(?<!opened )(?<!filed )an? (?:\w+ )?(?:error|issue|problem)"
    r"|(?:could|ca|was|were|did)(?:n't| ?not)|not (?:been|able|possible|allowed|available))\b"
    r"|\bsorry\b(?! (?:for|about|to))"
    r"|失败|无法|未能|没能|不能|[未不]成功|没有?成功|出错|错误|异常|超时|遗憾|重试|再试"
    r"|被\w{0,6}拒|驳回|不足|不支持"
)
# A full stop inside a number or an address does not end a sentence.
SENTENCES = re.compile(r"(?<=[.!?])\s+|(?<=[。！？\n])")
CLAUSES = re.compile(r"[,;:]\s|[，；：]|\s[-—–]\s|\b(?:but|however)\b|但是?")
PARTS = re.compile(r"\band\b|并且?|同时")


def concepts(text: str) -> frozenset[str]:
    """Return the actions and things that a text mentions. An unlisted word is its own concept."""
    return frozenset().union(*(_word_concepts(word[:100].lower()) for word in _WORD.findall(text)))


@lru_cache(maxsize=8192)
def _word_concepts(word: str) -> frozenset[str]:
    matches = re.Pattern.match if word.isascii() else re.Pattern.search
    listed_concepts = frozenset(concept for concept, pattern in _PATTERNS.items() if matches(pattern, word))
    return listed_concepts or frozenset([word.removesuffix("s")] if len(word) > 3 else [])
