"""What a key's name says about its value. This "meaning" is a kind of mask, PERSON, ACCOUNT or REFERENCE."""

import re
from functools import lru_cache

from skillops.masking.masks import ADDRESS, CARD, ID, NAME, PHONE, SECRET

PERSON = "person"  # holds a person: their name, or a record with a `name`
ACCOUNT = "account"  # like PERSON for a record, but a plain string is an id or a role
REFERENCE = "reference"  # holds a number that is not personal, such as an order id
MAX_LENGTH = 200  # only this much of a key's end is read

_PERSONS = (  # this and the word lists below are regular expressions for keys in snake case
    "recipient|receiver|consignee|addressee|contact|contact_person|passenger|travell?er|guest|patient|payee"
    "|payer|buyer|card_holder|account_holder|收件人|收货人|寄件人|联系人|收款人|持卡人|乘客|乘车人"
)
_ACCOUNTS = "user|customer|member|person|people|employee|sender|profile|用户|客户|会员"
PASSWORDS = (
    "pass_word|passwd|(?:user_|login_|pay_|old_|new_)?pwd|pass_phrase|pass_code|mima|密码|口令"
    "|(?:db|user|admin|root|login|smtp|mail|ftp|ssh|proxy|mysql|redis|require|store|key)_pass"
)
_NUMBER = "_(?:no|num|number|nbr)"
# How the keys of each meaning end. "_" is an optional break between words.
ENDINGS = {
    SECRET: f"{PASSWORDS}|(?:app_|api_|client_|corp_)?secret|(?:access_|refresh_|auth_|api_|session_)?token"
    "|authorization|cookie|credential|cvv|cvc|otp"
    "|(?:api|access|secret|private|sign|signing|encryption|aes|app|mch|api_v3)_key"
    "|(?:verification|verify|security|sms|pin)_code|(?:card|pay|payment|atm)_pin|密钥|秘钥|私钥|令牌|验证码",
    # Chinese APIs also abbreviate pinyin: sjhm is 手机号码, sfzh 身份证号, zjhm 证件号码, yhkh 银行卡号.
    PHONE: "(?:tele|cell_|mobile_)?phone|mobile|mob|tel|fax|msisdn|contact_(?:no|number|way)"
    "|sjhm?|dhhm|lxdh|lxfs|shou_ji(?:_hao)?|dian_hua|手机|电话|联系方式|座机",
    ID: f"id_card|(?:id|identity|cert|certif|certificate|cred|credentials?){_NUMBER}"
    "|(?:id|identity|cert)_code|(?:cert|certif|national|citizen)_id|identity_card|ssn|passport"
    "|driv(?:er|ers|ing)_licen[cs]e|tax_id|social_security|national_insurance"
    "|(?:gm)?sfz(?:hm?|jhm?)?|zjhm?|shen_fen_zheng|身份证|身份号|证件|护照|驾驶证|驾照|社保号",
    CARD: f"(?:bank|credit|debit)_card|(?:card|bank|acc|acct|account){_NUMBER}"
    "|(?:bank|payee|payer)_acc(?:oun)?t|iban|yhkh|yhzh|ka_hao|银行卡|卡号|(?:银行|收款|付款)[账帐][号户]",
    NAME: f"(?:first|last|middle|given|family|full|real|legal|sur|nick|holder|{_PERSONS}|{_ACCOUNTS})_name"
    "|(?:true|cust|acct|id_card)_name|link_man|xing_ming|姓名|昵称|户名",
    ADDRESS: "address|addr|street|地址|住址",
    PERSON: _PERSONS,
    ACCOUNT: _ACCOUNTS,
}
# What may follow without changing the meaning: phone_number, address_line_2, 身份证号码.
SUFFIXES = (
    "e?s|number|num|no|line|list|value|string|hash|confirm|confirmation|new|old|again|info|details?|[0-9]"
    "|号|码|信息|必填|选填"
)
# In an object with one of these keys, `name` is a person's name.
PERSONAL_TRAITS = "e_mail|gender|birthday|birth_date|dob|邮箱|性别"
SURNAMES = (
    "王李张刘陈杨赵吴周徐孙朱胡郭何林郑谢韩冯邓曹彭曾肖蔡"  # surnames that seldom begin product names
    "潘袁董吕魏蒋杜沈姚卢崔谭陆范汪廖贾邹孟秦邱侯宋唐许梁罗"
)

_REFERENCE_KEYS = (
    "(?:order|trace|span|transaction|txn|trade|waybill|tracking|invoice|sku|serial)(?:_(?:id|sn|code))?"
    "|(?:request|shipment|ticket|item|product|refund|payment|reservation|booking|message|event)"
    "_(?:id|sn|code|no|number)"
    "|time|timestamp|at|ts|ms|us|ns|nano|amount|total|bytes|size|count|imei|isbn|barcode"
    "|订单|单号|订单编号|流水|交易号|时间戳|金额"
)
# Keys that end like a sensitive one and are not: `next_page_token`, `ip_address`.
_LOOKALIKE_KEYS = re.compile(
    r"(?:^|_)(?:(?:page|next|prev|previous|continuation|pagination|cursor|sync|idempotency|client|max|min|input"
    r"|output|prompt|completion|total|cached|reasoning|first|last|per|num|eos|bos|pad|stop)_token"
    r"|(?<!access_)(?<!refresh_)(?<!auth_)(?<!api_)tokens|token_(?:num|number|details?|info|list)"
    r"|(?:ip|ipv_[46]|mac|server|client|peer|host|remote|local|bind|socket|sock|network|memory|contract|web|url"
    r"|e_?mail)_addr(?:ess(?:es)?)?)$"
    r"|(?:ip_|mac_|邮箱|邮件|链接|网页|网站|接口|服务器?|下载|图片|回调|请求)地址$"
)
_WORD_BREAKS = re.compile(
    r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[A-Za-z])(?=[^A-Za-z])|(?<=[^\0-~])(?=[A-Za-z0-9])"
)


def _compile_ending(words: str) -> re.Pattern[str]:
    # Chinese has no breaks, and "password" is never the end of another word.
    start = r"(?:^|(?<=_)|(?=[^\0-~]|passw))"
    return re.compile(rf"{start}(?:{words.replace('_', '_?')})(?:_?(?:{SUFFIXES})){{0,2}}$")


_MEANINGS = [
    (kind, _compile_ending(words)) for kind, words in (ENDINGS | {REFERENCE: _REFERENCE_KEYS}).items()
]
_TRAIT, _PASSWORD = _compile_ending(PERSONAL_TRAITS), _compile_ending(PASSWORDS)
_SECRET_KEY_NAME = re.compile(ENDINGS[SECRET].replace("_", "_?"))
# Places and days that begin with a surname.
_NOT_PEOPLE = (
    "郑州|徐州|沈阳|唐山|许昌|周口|秦皇岛|张家[口界港]|张掖|吴忠|林芝|吕梁|韩国|罗马|孟买|孟加拉|..[市县区]"
    "|周[一二三四五六日末报]"
)
_CHINESE_NAME = re.compile(f"(?!(?:{_NOT_PEOPLE})$)[{SURNAMES}][\u4e00-\u9fff]{{1,2}}")


@lru_cache(maxsize=8192)
def _normalise(key: str) -> str:
    return "_".join(filter(None, _WORD_BREAKS.split(key))).lower()


def normalise(key: str) -> str:
    """The key in snake case: `X-Api-Key` and `xApiKey` both become `x_api_key`."""
    return _normalise(key[-MAX_LENGTH:])


def meaning(name: str) -> str:
    """The meaning of a normalised key, or "" if it has none."""
    if _LOOKALIKE_KEYS.search(name):
        return ""
    if name.endswith(("credential_no", "credentials_no")):
        return ID  # the usual translation of 证件号
    return next((kind for kind, pattern in _MEANINGS if pattern.search(name)), "")


@lru_cache(maxsize=8192)
def describes_a_person(name: str) -> bool:
    """Whether this key suggests that the object which has it is a person's record."""
    return meaning(name) in (PHONE, ID, CARD, ADDRESS) or bool(_TRAIT.search(name))


def is_password(name: str) -> bool:
    return bool(_PASSWORD.search(name))


def is_secret_key_name(text: str) -> bool:
    """Whether a value is itself the name of a secret's key, like `client_secret` or `AWS_SESSION_TOKEN`."""
    name = normalise(text)
    is_variable = text.isupper() and "_" in text and not any(map(str.isdigit, text))
    return meaning(name) == SECRET and (is_variable or bool(_SECRET_KEY_NAME.fullmatch(name)))


def is_working_directory(name: str, value: str) -> bool:
    """A shell's `PWD` holds a path, not a password."""
    return name in ("pwd", "oldpwd") and value.startswith(("/", "~/"))


def is_chinese_name(value: str) -> bool:
    return bool(_CHINESE_NAME.fullmatch(value))
