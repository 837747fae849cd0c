"""The demo's cases, weekly reviews and fixed description. Verdicts use each turn's true intent."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from django.db import transaction

from skillops import clock
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor
from skillops.core import times
from skillops.demo import governance
from skillops.demo.story import Story
from skillops.publishing import registration
from skillops.quality.evals import cases, runs
from skillops.quality.review import queue, verdicts
from skillops.quality.review.models import Verdict
from skillops.quality.review.verdicts import Kind, VerdictInput
from skillops.quality.suspects import scans
from skillops.quality.suspects.models import Choice
from skillops.quality.suspects.weeks import Week
from skillops.registry import skills

# After a change of description, WRONG_SKILL takes requests that are meant for RIGHT_SKILL.
WRONG_SKILL, RIGHT_SKILL = "order_query", "parcel_status"
ORDER = "SO2048001337"
CASES = {
    WRONG_SKILL: f"订单{ORDER}付款成功了吗|我上次买的台灯花了多少钱|Did the payment for {ORDER} go through?",
    RIGHT_SKILL: f"帮我看看{ORDER}的配送进度|包裹今天能到吗|快递何时送达|Where is my package now?",
    "product_search": "推荐一款电饭煲|有没有好用的耳机|Can you recommend a backpack?",
    "inventory_check": "这款台灯还有货吗|Is the kettle in stock?",
    "refund_apply": f"订单{ORDER}申请退款|The lamp arrived broken, I want a refund",
    "order_cancel": "取消刚才那一单|Changed my mind, don't send it",
    "address_update": "收货地址填错了，帮我改一下",
    "coupon_issue": "等了一个星期，能给点补偿吗",
    "invoice_request": "帮我开张发票",
    "member_points": "我还有多少积分",
    "faq_search": "满多少包邮|退货运费谁出",
    "": "你好|谢谢，没别的事了|Thanks, that's all",  # these need no skill
}
FIXED_DESCRIPTION = (
    "功能：按订单号查询订单的商品、金额和付款状态。\n"
    "适用场景：用户询问买了什么、花了多少钱、是否下单成功。\n"
    "示例问题：我的订单付款成功了吗？What did I pay for this order?\n"
    f"不适用：物流查询（请改用 {RIGHT_SKILL}）。"
)
# How many groups of each week's suspects get a verdict. The rest are left for the visitor.
MAX_GROUPS_JUDGED = 5

# For each mis-routed trace, the skill that should have been called.
Mistakes = Mapping[str, str]


@transaction.atomic
def write_cases(project: Project, story: Story) -> None:
    if project.cases.exists():  # already done by an interrupted load
        return
    _engineer, lead = governance.staff(project)
    with clock.at(story.whole.start + timedelta(days=1)):
        for skill, requests in CASES.items():
            for request in requests.split("|"):
                params = f'{{"order_id": "{ORDER}"}}' if ORDER in request else ""
                cases.add(actor=lead, request=request, expected_skill=skill, expected_params=params)


def scan(project: Project, story: Story) -> None:
    for week in _weeks(project, story):
        scans.request(project=project, start_us=week.start_us, end_us=week.end_us, by=None)


@transaction.atomic
def review(project: Project, story: Story, mistakes: Mistakes) -> None:
    """Give verdicts on the scanned weeks, and register a fixed description without rolling it out."""
    if project.verdicts.exists():  # already done by an interrupted load
        return
    engineer, lead = governance.staff(project)
    for week in _weeks(project, story):
        with clock.at(min(times.to_datetime(week.end_us) + timedelta(hours=10), story.whole.end)):
            _judge(lead, week, story, mistakes)
    with clock.at(story.whole.end):
        runs.request_version(skills.named(project, "refund_apply").versions.latest("id"), by=engineer.user)
        registration.register_description(
            actor=engineer,
            name=WRONG_SKILL,
            description=FIXED_DESCRIPTION,
            reason=f"Leave deliveries to {RIGHT_SKILL}",
        )


def _weeks(project: Project, story: Story) -> Iterator[Week]:
    week = Week.containing(story.whole.start, project.zone)
    while week.start_us < times.to_us(story.whole.end):
        yield week
        week = week.shifted(1)


def _judge(lead: Actor, week: Week, story: Story, mistakes: Mistakes) -> None:
    def answer(call: Choice) -> VerdictInput:
        if (right_skill := mistakes.get(call.trace_id, call.skill)) == call.skill:
            return VerdictInput(Kind.CORRECT)
        cause = Verdict.Cause.DESCRIPTION if is_stolen(call) else Verdict.Cause.ROUTING
        return VerdictInput(Kind.WRONG_SKILL, right_skill, cause=cause)

    def is_stolen(call: Choice) -> bool:
        swapped = (call.skill, mistakes.get(call.trace_id)) == (WRONG_SKILL, RIGHT_SKILL)
        return swapped and times.to_datetime(call.start_us) in story.stolen_requests

    def give(calls: Sequence[Choice], *, sample: bool = False) -> None:
        """Give the first call's verdict to every call whose right verdict is the same."""
        verdict = answer(calls[0])
        keys = [(call.trace_id, call.span_id) for call in calls if answer(call) == verdict]
        make_case = verdict.cause == Verdict.Cause.DESCRIPTION
        verdicts.give(actor=lead, calls=keys, answer=verdict, sample=sample, make_case=make_case)

    items = [item for item in queue.build(lead, week).items if item.waiting]  # `waiting`: unjudged calls
    for item in items:
        if item.source == "sample" and week.end_us <= times.to_us(story.whole.end):
            give(item.waiting[:1], sample=True)
    groups = [item.waiting for item in items if item.source == "suspect"]
    stolen_groups = [calls for calls in groups if is_stolen(calls[0])]
    other_groups = [calls for calls in groups if calls[0].skill != WRONG_SKILL]
    for group_list in (stolen_groups, other_groups):
        for calls in group_list[: min(MAX_GROUPS_JUDGED, len(group_list) // 2)]:
            give(calls)
