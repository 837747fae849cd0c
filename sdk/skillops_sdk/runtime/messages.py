"""The messages that the runtime and the agent show to an end user, in English and Chinese."""

import re
from collections.abc import Mapping

_TEXTS = {  # English, then Chinese. Keys in capitals are error codes.
    "UNKNOWN_SKILL": ("There is no skill named {skill}.", "没有名为“{skill}”的技能。"),
    "NOT_RELEASED": ("{skill} is not available to you at the moment.", "“{skill}”暂未对您开放。"),
    "NOT_LOADED": ("{skill} is not available just now.", "“{skill}”暂时不可用。"),
    "NOT_STARTED": ("{skill} could not be started.", "“{skill}”未能启动。"),
    "PERMISSION_DENIED": ("You do not have permission to use {skill}.", "您没有使用“{skill}”的权限。"),
    "INVALID_PARAMS": ("The request to {skill} is not valid: {detail}", "“{skill}”的参数有误：{detail}"),
    "CONFIRMATION_REQUIRED": ("{skill} needs your confirmation.", "“{skill}”需要您确认后才能执行。"),
    "KEY_REQUIRED": ("{skill} needs an idempotency key.", "“{skill}”需要幂等键。"),
    "KEY_REUSED": ("This request was made before with other details.", "该请求此前已用不同的内容提交过。"),
    "ALREADY_STARTED": (
        "{skill} was already started for this request, and will not be repeated. Check how it ended.",
        "该请求的“{skill}”此前已发起，不会重复执行，请查询处理结果。",
    ),
    "OUTCOME_UNKNOWN": (
        "{skill} gave no answer, and may have taken effect. It will not be repeated.",
        "“{skill}”没有响应，操作可能已生效，不会重复执行。",
    ),
    "TIMEOUT": ("{skill} did not answer in time.", "“{skill}”响应超时。"),
    "CANCELLED": ("{skill} was cancelled.", "“{skill}”已取消。"),
    "OUT_OF_TIME": ("There was no time left to start {skill}.", "时间已用完，未能开始“{skill}”。"),
    "BUSY": ("{skill} is busy with earlier requests.", "“{skill}”正在处理之前的请求。"),
    "TOO_DEEP": ("{skill} was called through too many other skills.", "“{skill}”的调用层级过深。"),
    "INVALID_RESULT": (
        "{skill} ran, but its answer cannot be used.",
        "“{skill}”已执行，但返回的结果无法使用。",
    ),
    "RESULT_TOO_LARGE": ("{skill} ran, but its answer is too large.", "“{skill}”已执行，但返回的结果过大。"),
    "INTERNAL_ERROR": ("{skill} ran into a problem.", "“{skill}”出现故障。"),
    "FAILED": ("{skill} did not succeed.", "“{skill}”未能完成。"),
    "retried": (" A second attempt failed too.", "重试仍未成功。"),
    "alternate_failed": (" {skill} could not help either.", "改用“{skill}”也未成功。"),
    "reference": (" Reference: {trace_id}", "参考编号：{trace_id}"),
    "comma": (", ", "、"),
    "done": ("Done.", "已完成。"),
    "unclear": ("I am not sure what you need. Could you say more?", "我还不确定您的需求，能再说详细些吗？"),
    "which": (
        "I am not sure what you need. Is it one of these: {skills}?",
        "我还不确定您的需求，请问是要：{skills}？",
    ),
    "missing": ("Please tell me: {params}.", "请提供：{params}。"),
    "confirm": ("Please confirm: {skill} ({params}).", "请确认：{skill}（{params}）。"),
    "nothing_to_confirm": ("Nothing is waiting for your confirmation.", "当前没有等待确认的操作。"),
    "handoff": ("I am passing you to a person.", "正在为您转接人工客服。"),
    "step_limit": ("I stopped at the limit of {steps} steps.", "已达到 {steps} 步的上限，先停在这里。"),
    "time_limit": ("I stopped because this was taking too long.", "处理时间过长，先停在这里。"),
    "error": ("I cannot work out what to do just now.", "暂时无法处理您的请求。"),
    "succeeded": (" Done so far: {skills}.", "已完成：{skills}。"),
    "failed": (" Failed: {skills}.", "未成功：{skills}。"),
}
LANGUAGES = ("en", "zh")


class Messages:
    def __init__(self, language: str, overrides: Mapping[str, str]) -> None:
        if language not in LANGUAGES:
            raise ValueError(f"language must be one of {', '.join(LANGUAGES)}, not {language!r}")
        self._texts = {key: texts[LANGUAGES.index(language)] for key, texts in _TEXTS.items()}
        self._texts.update(overrides)

    def __call__(self, key: str, **values: object) -> str:
        text = self._texts.get(key, self._texts["FAILED"])
        return re.sub(r"\{(\w+)\}", lambda name: str(values.get(name[1], name[0])), text)

    def join(self, items: list[str]) -> str:
        return self("comma").join(items)
