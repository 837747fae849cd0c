"""What customers and the agent say. Each entry is (Chinese, English); `|` separates the wordings."""

from random import Random

Phrase = tuple[str, str]

# Requests by intent: the skill that should serve them, or "chat" or "handoff", which need no skill.
REQUESTS: dict[str, Phrase] = {
    "order_query": (
        "订单{order}付款成功了吗|帮我查一下订单{order}|我上次买的{product}花了多少钱|{order}这单都买了些什么"
        "|刚才下单了但没看到记录，成功了没|钱扣了，订单怎么还显示待付款|看下我最近一笔订单的明细"
        "|{order}实付多少|我那单{product}是什么时候下的|这单用上优惠了吗|想核对一下{order}的金额"
        "|我是不是重复下单了",
        "Did the payment for {order} go through?|Can you look up order {order}?"
        "|What did I pay for the {product}?|What's in order {order}?|I was charged but got no confirmation"
        "|Show me the details of my last order|When did I order the {product}?"
        "|Was the discount applied to {order}?",
    ),
    "parcel_status": (
        "我的快递到哪了|{order}什么时候能送到|买的{product}发货了吗|物流三天没更新了，怎么回事"
        "|包裹今天能到吗|帮我看看{order}的配送进度|显示派送中，大概几点到|{product}怎么还没到"
        "|快递是不是卡在{city}了|周末之前能收到{product}吗|查下物流，单号{order}|东西寄出来没有"
        "|显示签收了可我没收到",
        "Where is my package?|When will {order} arrive?|Has my {product} shipped yet?|Track {order} for me"
        "|The tracking hasn't moved in three days|Will the parcel get here today?"
        "|Still waiting for my {product}|Is my delivery stuck in {city}?"
        "|It says delivered but there's nothing at my door",
    ),
    "product_search": (
        "有没有好用的{product}|推荐一款{product}|想买个{product}送人，哪款合适"
        "|{budget}块以内的{product}有哪些|你们家{product}哪个卖得最好|找一下适合宿舍用的{product}"
        "|{product}有新款吗|给爸妈挑个{product}，要操作简单的|性价比高的{product}来几个|我想看看{product}",
        "Can you recommend a {product}?|I'm looking for a {product} under ¥{budget}"
        "|Which {product} sells best?|I need a {product} as a gift|Show me your {product} range"
        "|What's a good {product} for a small flat?",
    ),
    "inventory_check": (
        "这款{product}还有货吗|{product}什么时候补货|{city}仓有{product}现货吗|白色的{product}还剩几件"
        "|{sku}有库存吗|我要十个{product}，库存够不够|{product}是不是卖完了",
        "Is the {product} in stock?|When will the {product} be restocked?|How many of {sku} are left?"
        "|Is the white {product} sold out?|Do you have ten of the {product} on hand?",
    ),
    "refund_apply": (
        "{product}收到就是坏的，我要退款|订单{order}申请退款|发错货了，把钱退给我"
        "|{product}和图片差太多，退了吧|用了两天就不行了，要求退钱|{order}少了配件，我想退款"
        "|质量太差，给我退{amount}块|退货已经寄回，请退款",
        "The {product} arrived broken, I want a refund|Please refund order {order}|I want my money back"
        "|You sent the wrong item, refund me"
        "|The {product} died after two days and I'd like my ¥{amount} back",
    ),
    "order_cancel": (
        "拍错了，帮我取消{order}|{product}不想要了，别发了|取消刚才那一单|多下了一单，撤掉一个"
        "|{order}还没发的话就取消吧",
        "Please cancel {order}|I ordered the {product} by mistake|Changed my mind, don't send it"
        "|Call off my last order",
    ),
    "address_update": (
        "地址填错了，改成{address}|{order}能改寄到{address}吗|我搬家了，新地址是{address}"
        "|收货地址换成{address}|那天不在家，改送{address}",
        "Please send {order} to {address} instead|I typed the wrong address, it should be {address}"
        "|I've moved to {address}|Change the delivery address to {address}",
    ),
    "coupon_issue": (
        "等了这么久，能给点补偿吗|刚买完就降价，补张券吧|包装都压坏了，给张优惠券不过分吧"
        "|老客户了，有没有券可以领|上次答应给我的优惠券还没发|这次体验很差，怎么补偿",
        "Can I get a voucher for the delay?|The price dropped right after I bought it, any compensation?"
        "|I was promised a coupon and never got it|The box was crushed, a discount code would be fair",
    ),
    "invoice_request": (
        "帮我开张发票|{order}需要开票报销|{product}能补开电子发票吗|财务催着要发票，订单{order}"
        "|发票怎么还没给我，开一下",
        "I need an invoice for {order}|Can you send a tax receipt for the {product}?"
        "|My employer needs an invoice for this",
    ),
    "member_points": (
        "我还有多少积分|积分什么时候过期|我现在是什么会员等级|还差多少分升金卡|上一单的积分到账了吗",
        "How many points do I have?|When do my points expire?|What membership tier am I on?"
        "|How far am I from gold?",
    ),
    "faq_search": (
        "满多少包邮|七天无理由退货有什么条件|{product}保修多久|支持货到付款吗|退货运费谁出|能寄到港澳台吗"
        "|你们客服几点下班|可以分期吗|退款一般几天到账",
        "What is your return policy?|How long is the warranty on the {product}?|Do you ship abroad?"
        "|Is shipping free?|Can I pay in instalments?|Who pays for return postage?",
    ),
    "chat": (
        "在吗|你好|你是机器人吗|没事了，随便看看|早上好|哈哈，点错了",
        "Hello|Anyone there?|Are you a bot?|Never mind, just browsing",
    ),
    "handoff": (
        "转人工|我要找真人客服|叫你们主管来，我要投诉|跟你说不清楚，换个人",
        "Let me talk to a person|Human agent please|I want to make a complaint to a manager",
    ),
}
OPENERS: Phrase = (
    "||||你好，|亲，|在吗，|打扰一下，|客服你好，|那个，",
    "||||Hi. |Hello! |Hey. |Quick one. ",
)
CLOSERS: Phrase = ("|||||，谢谢|，比较急|，麻烦了|～", "||||| Thanks!| (it's urgent)| :)")
YES: Phrase = ("好的|好的|好的|确认|嗯，退吧|可以", "Yes|OK|Yes please|Go ahead")
THANKS: Phrase = ("谢谢|好的|知道了，多谢|行，没别的事了", "Thanks|Great, thank you|OK, that's all")

ANSWERS: dict[str, Phrase] = {
    "order_query": (
        "订单{order}已付款，商品是{product}，实付{amount}元。"
        "|查到了：{product}一件，共{amount}元，付款成功。",
        "Order {order} is paid: one {product}, ¥{amount}.",
    ),
    "parcel_status": (
        "包裹已到{city}转运中心，预计两天内送达。|您的{product}正在{city}中转，请再等一两天。",
        "Your parcel is at the {city} hub and should arrive within two days.",
    ),
    "product_search": (
        "为您找到几款{product}，最受欢迎的一款售价{amount}元。",
        "Here are a few options. The most popular {product} is ¥{amount}.",
    ),
    "inventory_check": (
        "{product}有现货，今天下单明天发出。",
        "The {product} is in stock and ships tomorrow.",
    ),
    "refund_apply": (
        "退款已成功提交，{amount}元将在三个工作日内原路退回。",
        "Your refund has been issued. ¥{amount} will be back within three working days.",
    ),
    "order_cancel": ("订单{order}已成功取消。", "Order {order} has been cancelled."),
    "address_update": ("收货地址已成功修改为{address}。", "The address has been updated to {address}."),
    "coupon_issue": ("已为您发放一张{coupon}元优惠券。", "I've issued a ¥{coupon} coupon to your account."),
    "invoice_request": (
        "发票已开具，可在订单页下载。",
        "Your invoice has been issued and is on the order page.",
    ),
    "member_points": (
        "您目前有{points}积分，明年年底到期。",
        "You have {points} points, valid through next year.",
    ),
    "faq_search": (
        "帮助中心有这方面的说明，相关条款已附在下方。",
        "Our help centre covers this; the relevant section is below.",
    ),
    "chat": (
        "您好，我是店铺的智能客服，有什么可以帮您？",
        "Hello, I'm the shop's assistant. How can I help?",
    ),
    "handoff": ("正在为您转接人工客服，请稍候。", "I'm passing you to a colleague, one moment."),
}
CONFIRM: Phrase = (
    "将为订单{order}退款{amount}元，确认吗？",
    "I can refund ¥{amount} for {order}. Shall I go ahead?",
)
WELCOME: Phrase = ("不客气，祝您购物愉快。", "You're welcome!")
GENERIC_DELIVERY_REPLY = ("一般两到五天送达，请耐心等待。", "Deliveries usually take two to five days.")
# By the class of the failure.
APOLOGIES: dict[str, Phrase] = {
    "param": (
        "抱歉，没能识别这些信息，请再核对一下。",
        "Sorry, I couldn't use those details. Could you check them?",
    ),
    "permission": ("抱歉，当前账号无法进行这项操作。", "Sorry, this account isn't allowed to do that."),
    "business": ("抱歉，这次没能办理：{reason}。", "Sorry, that isn't possible: {reason}."),
    "system": (
        "抱歉，系统繁忙，操作没有成功，请稍后再试。",
        "Sorry, that failed on our side. Please try again later.",
    ),
}
# What the customer is told about a business failure, by its code.
REASONS: dict[str, Phrase] = {
    "ORDER_NOT_FOUND": ("查不到这个订单", "I can't find that order"),
    "OUT_OF_STOCK": ("商品暂时缺货", "it is out of stock"),
    "ALREADY_SHIPPED": ("订单已经发货", "the order has shipped"),
    "REFUND_EXPIRED": ("已超过退款期限", "the refund period is over"),
    "ALREADY_CLAIMED": ("本月已经领过", "you had one this month"),
}

PRODUCTS: tuple[Phrase, ...] = (
    ("保温杯", "vacuum flask"),
    ("台灯", "desk lamp"),
    ("电热水壶", "kettle"),
    ("蓝牙音箱", "Bluetooth speaker"),
    ("双肩包", "backpack"),
    ("机械键盘", "mechanical keyboard"),
    ("瑜伽垫", "yoga mat"),
    ("电饭煲", "rice cooker"),
    ("加湿器", "humidifier"),
    ("充电宝", "power bank"),
    ("行李箱", "suitcase"),
    ("吹风机", "hair dryer"),
)
CITIES: Phrase = (
    "上海|杭州|成都|武汉|广州|西安|北京",
    "Shanghai|Hangzhou|Chengdu|Wuhan|Guangzhou|Xi'an|Beijing",
)
STREETS: Phrase = (
    "{city}市人民路{number}号|{city}市建设大道{number}号|{city}市文化街{number}号",
    "{number} Renmin Road, {city}|{number} Jianshe Avenue, {city}",
)


def pick(rng: Random, phrase: Phrase, english: bool) -> str:
    return rng.choice(phrase[english].split("|"))
