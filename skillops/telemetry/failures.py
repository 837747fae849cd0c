"""Classifies a failure by its error, and groups error messages that differ only in their details."""

import errno
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from skillops.masking import masks
from skillops.telemetry.models import ErrorRule

# Matched against the code in lower case, with separators removed. The first match wins.
_BUILT_IN_RULES = {
    "permission": re.compile(
        r"permission|forbidden|unauthori[sz]ed|unauthenticated|denied|authentication|authorization"
        r"|^auth(?!or)|notallowed|(invalid|expired)(token|apikey|credential)|(token|session|apikey)expired"
        r"|insufficient(scope|privilege)|^(http)?40[13]$|^eacces$|^eperm$|权限|未授权|未登录"
    ),
    "system": re.compile(
        r"timeout|timedout|deadline|connect|network|unavailable$|internal|servererror|system|ratelimit"
        r"|toomanyrequests|overload|upstream|gateway|^oserror|^ioerror|^econn|memoryerror|runtimeerror"
        r"|^(http)?(5\d\d|408|429)$|^32603$|超时|系统|resourceexhausted|^enotfound$"
        r"|^eai(again|fail|nodata|noname)$"
        r"|^(err)?(ssl|tls|x509|cert(has|not|untrusted|revoked))|certificateverify|selfsigned|unabletoverify"
    ),
    "param": re.compile(
        r"param|argument|validation|invalid|badrequest|schema|malformed|missing|valueerror|typeerror"
        r"|jsondecode|^(http)?(400|422)$|^3260[012]$|^32700$|参数"
    ),
}
# For a failure whose code says nothing. A message is prose, so only set phrases count, and none gives
# "business": see `built_in_class`. The first match wins.
_MESSAGE_RULES = {
    "param": re.compile(
        r"validation (?:errors?|failed)|failed validation|invalid (?:json|input|argument|param)"
        r"|missing (?:\d+ )?(?:required|mandatory)|(?:field|argument|parameter) (?:\S+ )?(?:is )?required"
        r"|unexpected keyword argument|参数(?:错误|无效|不合法|校验|缺失)|缺少(?:必[填要需]的?)?参数"
    ),
    "system": re.compile(
        r"timed out|timeout (?:of|after|exceeded|error|while|expired)|deadline exceeded"
        r"|(?:^|gateway |connect\w* |read |request )timeout|(?:failed|unable) to connect"
        r"|connection (?:refused|reset|closed|error|failed|aborted)|socket hang up|fetch failed"
        r"|(?:service|server|temporarily) unavailable|internal server error|bad gateway|rate.?limit"
        r"|too many requests|overloaded|\be(?:conn[a-z]+|timedout|notfound)\b"
        r"|\b(?:http|status|code)[ :=]{1,3}(?:5\d\d|429)\b"
        r"|(?:请求|连接|网关|调用|响应|接口|服务|读取|查询)超时|服务.{0,4}不可用"
        r"|连接(?:失败|被拒绝)|(?:系统|服务器?)(?:繁忙|异常|内部错误)|网络(?:错误|异常)"
    ),
    "permission": re.compile(
        r"(?:permission|access) denied|unauthori[sz]ed|not authori[sz]ed|\bforbidden\b|authentication failed"
        r"|(?:invalid|expired) (?:api key|token|credentials)|\b(?:http|status|code)[ :=]{1,3}40[13]\b"
        r"|权限不足|[无没]有?权限|未授权|未登录"
    ),
}
_ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w.-]+", re.ASCII)
MAX_CLASSIFIED_LENGTH = 500  # characters of a message
_SEPARATORS = re.compile(r"[\s_.\-]")
_ERRNO_NAMES = frozenset(errno.errorcode.values())

# The next four patterns run against `split_words(code)`. A business error names a subject and its state,
# as in ORDER_NOT_FOUND. System errors use the same states, as in FILE_NOT_FOUND, so the subject decides.
_STATE_WORDS = re.compile(
    r"not ?found\b|\b(?:no such|insufficient|already|expired|conflict|duplicated?)\b|不存在|不足"
)
_BUSINESS_WORDS = re.compile(r"\bbusiness\b|^biz|out ?of ?stock|sold ?out|eligible")
_TECHNICAL_SUBJECT = re.compile(
    r"(?<!payment )(?<!shipping )(?<!delivery )(?<!gift )\b(?:"
    r"file|dir|directory|folder|path|disk|volume|device|memory|storage|space|buffer|quota|capacity"
    r"|module|class|method|function|symbol|library|dll|assembly|bean|plugin|driver|dependency|attribute"
    r"|command|binary|executable|script|process|thread|worker|handler|template|tool|skill|model|deployment"
    r"|config|configuration|setting|env|variable|secret|key|keyring|credential|signature|nonce|lease|lock"
    r"|cert|certificate|crl|ocsp|ssl|tls|x509|crypto|dns|host|hostname|name|server|service|socket|port"
    r"|stream|http2|proxy|url|uri|endpoint|route|page|api|header|pod|node|container|cluster|namespace"
    r"|db|database|sql|er|ora|table|column|field|index|relation|collection|row|entry|cursor|shard|partition"
    r"|transaction conflict|write|cache|queue|topic|bucket|blob|object|version|revision|etag"
    r")s?\b"
    r"|文件|目录|路径|磁盘|内存|空间|配额|模块|方法|函数|依赖|命令|进程|线程|模板|工具|技能|模型|配置|变量|密钥|证书"
    r"|域名|主机|服务|端口|连接|接口|路由|页面|节点|容器|数据库|数据表|字段|索引|缓存|队列|^[表类列键]不"
)
# Words that name no subject, as in the bare statuses HTTP_404_NOT_FOUND and gRPC's ALREADY_EXISTS.
_FILLER = re.compile(
    r"\b(?:e|err|error|exception|http|grpc|rpc|status|code|client|request|response|failed|with|has|is"
    r"|exists?|resources?|entity)\b|资源|错误|[\d\s]"
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# `NoSuchKey`, `java.io.IOException`, `Errno::ENOENT`, or Go's `*errors.errorString`.
_TYPE_NAME = re.compile(
    r"(?:[\w/$+-]+(?:\.|::|\\))*_?(?=[\w$+]*[a-z])[A-Z][A-Za-z0-9$+]*|\*[\w./]+|[\w.]+::\w+"
    r"|[\w.]*[a-z](?:Error|Exception)",
    re.ASCII,
)
_QUALIFIER = re.compile(r".*(?:\.|::|\\|\$)(?=_?[A-Z]|error)")  # the package before a type's name
_TIMEOUT = re.compile(r"time[d _-]{0,2}out(?!=)|deadline|\b(?:504|408)\b|_(?:504|408)|超时", re.IGNORECASE)
_TYPE_IN_MESSAGE = re.compile(r"(?:Error: )?([A-Za-z_.]{1,80}(?:Error|Exception))\b")
# The parts of a message that vary, such as ids, numbers and quoted values. The group `kept` matches text that
# looks like them but must stay. Words are ASCII only, so that an id ends where Chinese begins.
_DETAIL = re.compile(
    r"""
    (?P<kept>
        (?:\b(?:http|status|code)|状态码|错误码)[\s:：="']{0,4}[1-5]\d\d\b  # a status says what went wrong
        | \b[a-z]{1,60}(?:error|exception):
        | ["'](?:error|message|msg|detail|reason|type|code)["']:\s?["']  # a JSON key whose value is prose
        | ["'][a-z_]{1,40}["']:
        | (?<=[^\s:,{\[(=])["'](?=[,}])  # the closing quote of such a JSON value
    )
    | (?P<host>\bhttps?://[\w.:-]+/)[\w/?&=%\#.~+:@-]+
    | [\w.+-]{1,64}@[\w.-]+
    | (?<!\w)'[^']*' | "[^"]*" | “[^”]*” | ‘[^’]*’ | 「[^」]*」 | 『[^』]*』 | 《[^》]*》
    | [\w\#.-]{0,64}[0-9０-９](?:[\w０-９.:-]*[\w０-９])?
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
# 1,000.50, a date with its time and a list of ids are each one detail.
_ADJACENT_DETAILS = re.compile(r"…(?:[\s,，、/+]{0,2}…)+")
MAX_GROUP_LENGTH = 160  # characters of the text that `error_group` returns


class ErrorClassifier:
    """Applies a project's error rules, and then the built-in ones."""

    def __init__(self, rules: Iterable[ErrorRule] = ()) -> None:
        self.rules = [(rule.pattern.lower(), rule.error_class) for rule in rules]

    def classify(self, code: str, message: str) -> str:
        """Return the error class, from the code, an exception type that starts the message, or its words."""
        exception_type = _TYPE_IN_MESSAGE.match(message)
        codes = [code, exception_type[1]] if exception_type else [code]
        text = message[:MAX_CLASSIFIED_LENGTH].lower()
        for pattern, error_class in self.rules:
            if any(fnmatchcase(candidate.lower(), pattern) for candidate in (*codes, text)):
                return error_class
        words = _ADDRESS.sub("", text)  # so that the class is the same whether or not they were masked
        by_message = (name for name, rule in _MESSAGE_RULES.items() if rule.search(words))
        return next(filter(None, map(built_in_class, codes)), "") or next(by_message, "unknown")

    def has_rule_for(self, code: str) -> bool:
        """Whether a project's rule names exactly this code, without a wildcard."""
        return any(pattern == code.lower() for pattern, _ in self.rules)


@lru_cache(maxsize=4096)
def built_in_class(code: str) -> str:
    """The class that a code implies, or "" if it implies none."""
    # In `requests.exceptions.HTTPError`, only the last part describes the error.
    last_part = code.rpartition(".")[2] if code.endswith(("Error", "Exception")) else code
    compact_code = _SEPARATORS.sub("", last_part.lower())
    if error_class := next((name for name, rule in _BUILT_IN_RULES.items() if rule.search(compact_code)), ""):
        return error_class
    words = split_words(code)
    subject, has_state = _STATE_WORDS.subn(" ", words)
    if words.upper() in _ERRNO_NAMES or (has_state and _TECHNICAL_SUBJECT.search(f"{words} {subject}")):
        return "system"
    # Alerts and health ignore business failures, so give that class only when it is certain. A crash can
    # raise an exception of any name, and a wrong URL answers 404 just as an unknown order does.
    if is_type_name(code):
        return ""
    return "business" if _BUSINESS_WORDS.search(words) or (has_state and _FILLER.sub("", subject)) else ""


def is_type_name(code: str) -> bool:
    """Whether the code is written like the name of an exception type."""
    return bool(_TYPE_NAME.fullmatch(code))


def split_words(code: str) -> str:
    """`java.io.FileNotFoundException` becomes `file not found exception`, and `NOT_FOUND` is `not found`."""
    name = _QUALIFIER.sub("", code, count=1) if is_type_name(code) else code
    return " ".join(_WORD_BREAK.sub(" ", name).lower().split())


def mentions_timeout(error: str) -> bool:
    return bool(_TIMEOUT.search(error))


def error_group(code: str, message: str) -> str:
    """`Order A1001 not found` and `Order B7 not found` both become `Order … not found`."""
    line = masks.replace_masks(_main_line(message.strip()))[: 4 * MAX_GROUP_LENGTH]
    line = _DETAIL.sub(lambda detail: detail["kept"] or f"{detail['host'] or ''}…", line)
    line = _ADJACENT_DETAILS.sub("…", line).strip()
    return (line if any(map(str.isalnum, line)) else code or line)[:MAX_GROUP_LENGTH]


def _main_line(message: str) -> str:
    """The line that says what went wrong."""
    if message.startswith("Traceback (most recent call last)"):
        lines = message.splitlines()
        frames = [index for index, line in enumerate(lines) if line.startswith("  File ")] or [0]
        return next((line for line in lines[frames[-1] + 1 :] if line[:1].strip()), lines[0])
    if message.startswith("{"):
        return " ".join(message[: 8 * MAX_GROUP_LENGTH].split())
    return message.partition("\n")[0]
